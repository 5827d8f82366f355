# Run with `--tags install,mirrors`. Afterwards the nodes cannot be logged in to again.
- name: Install the software
  ansible.builtin.import_playbook: site.yml

- name: Make the nodes fit to be copied
  hosts: slurm_frontend:slurm_compute
  become: true
  gather_facts: false
  any_errors_fatal: true
  pre_tasks:
    # The run is repeated after a dropped connection, and must then still get in.
    - name: Go no further without every node
      ansible.builtin.meta: end_play
      when: ansible_play_hosts | length < ansible_play_hosts_all | length
      tags: [always]
  roles:
    - {role: scrub, tags: [always]}
