- name: Most nodes have no EFA
  ansible.builtin.meta: end_role
  when: node.efa_devices == 0

- name: Set up EFA
  ansible.builtin.include_tasks: efa.yml
