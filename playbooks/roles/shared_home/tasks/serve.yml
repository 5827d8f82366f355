- name: Install the NFS server, where that was not foreseen
  packages_present:
    names: [nfs-kernel-server]

- name: Export /home to the compute nodes
  node_files:
    blocks:
      /etc/exports: |
        {% for name in shared_home_clients %}
        /home {{ hostvars[name].node_address }}(rw,sync,no_subtree_check,no_root_squash)
        {% endfor %}

- name: Start the NFS server
  daemon:
    name: nfs-server
    files: [/etc/exports]
    refresh: reload-or-restart
