- name: A node without a card needs no CUDA, unless it is asked for
  ansible.builtin.meta: end_role
  when: node.nvidia_cards == 0 and 'cuda' not in software_modules

- name: Set up CUDA and NCCL
  ansible.builtin.include_tasks: nccl.yml
