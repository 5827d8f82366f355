- name: The frontend has its key already
  ansible.builtin.meta: end_role
  when: inventory_hostname == cluster_frontend

- name: Read the cluster's munge key  # noqa: run-once[task]
  ansible.builtin.command: cat /etc/munge/cluster.key
  register: munge_key
  changed_when: false
  check_mode: false
  no_log: true
  delegate_to: "{{ cluster_frontend }}"
  run_once: true

- name: Install the munge key
  node_files:
    private:
      /etc/munge/munge.key: "{{ munge_key.stdout }}"
    owner: munge
  no_log: true

- name: Start munge
  daemon:
    name: munge
    files: [/etc/munge/munge.key]
