# The frontend has told its facts, and has jobs and users of its own to look after.
- name: Leave the frontend alone while nodes join
  ansible.builtin.meta: end_host
  when: cluster_joining and inventory_hostname == cluster_frontend

- name: A fixed cluster has no autoscaler
  ansible.builtin.meta: end_role
  when: slurm_elastic_nodes | length == 0

# provision itself follows after the playbook, and starts the service.
- name: Install the autoscaler's hooks
  node_files:
    files: >-
      {{ autoscale_frontend_files if inventory_hostname == cluster_frontend
         else autoscale_node_files if inventory_hostname in slurm_elastic_nodes else {} }}
