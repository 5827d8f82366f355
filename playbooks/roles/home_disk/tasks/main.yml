- name: Only a frontend may have a kept home
  ansible.builtin.meta: end_role
  when: inventory_hostname != cluster_frontend or home_disk_device == ""

- name: Mount the kept home
  ansible.builtin.command:
    argv: [sh, -s, "{{ home_disk_device }}", "{{ cluster_user }}"]
    stdin: "{{ lookup('file', 'mount-home.sh') }}"
  register: home_disk_mount
  changed_when: home_disk_mount.stdout != ""
