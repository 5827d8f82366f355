# A compute node that already sees the frontend's /home by other means needs no NFS.
shared_home_clients: >-
  {{ groups.slurm_compute | map('extract', hostvars) | nfs_clients(node_home_marker, shared_home_export) }}
shared_home_export: "{{ cluster_frontend }}:/home"
shared_home_is_mounted: >-
  {{ inventory_hostname != cluster_frontend
     and [{'inventory_hostname': inventory_hostname, 'node': node}]
         | nfs_clients(node_home_marker, shared_home_export) | length > 0 }}

shared_home_service: |
  # Written by provision, which will overwrite any change.
  # Not in fstab: systemd admits no login, and cloud-init does not finish, while a mount of /home is
  # pending. Each try here also looks the frontend up anew, since a replaced one has another address.
  [Unit]
  Description=Mount the frontend's /home once it is served
  Wants=network-online.target
  After=network-online.target nfs-client.target

  [Service]
  # By default a job's output would reach the frontend only every half minute.
  ExecStartPre=-sysctl vm.dirty_expire_centisecs=100 vm.dirty_writeback_centisecs=100
  # Without `lookupcache`, a file that a job has just made can stay invisible here for a minute.
  ExecStart=sh -c 'until findmnt -S {{ shared_home_export }} -M /home || \
      mount -t nfs4 -o rw,hard,retry=0,lookupcache=positive {{ shared_home_export }} /home; \
      do sleep 2; done'
  RemainAfterExit=yes

  [Install]
  WantedBy=multi-user.target
