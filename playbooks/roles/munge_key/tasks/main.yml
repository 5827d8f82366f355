- name: The frontend makes the key, and needs it first, for its database
  ansible.builtin.meta: end_role
  when: not packages_as_frontend

# Text, because Ansible cannot carry the package's own binary key in a variable.
- name: Make the cluster's munge key
  ansible.builtin.shell: |
    set -e
    umask 077
    cd /etc/munge
    [ -e cluster.key ] || { openssl rand -base64 -out cluster.key.new 96; mv cluster.key.new cluster.key; }
    cmp -s cluster.key munge.key && [ "$(stat -c '%a %U' munge.key)" = '600 munge' ] ||
        install -v -m 600 -o munge -g munge cluster.key munge.key
  register: munge_key_made
  changed_when: munge_key_made.stdout != ""

- name: Start munge on the frontend
  daemon:
    name: munge
    files: [/etc/munge/munge.key]
