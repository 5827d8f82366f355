# A node that the frontend would delete when idle must not bill on if the frontend is lost.
autostop_watches: >-
  {{ autostop_idle > 0 or (autostop_after > 0 and inventory_hostname != cluster_frontend)
     or inventory_hostname in slurm_elastic_nodes }}
# By address, since the nodes learn each other's names only once all are installed.
autostop_arguments: >-
  {{ [autostop_idle, '--user', cluster_user] if inventory_hostname == cluster_frontend
     else [autostop_orphaned, '--frontend', hostvars[cluster_frontend].node_address]
          + (['--elastic'] if inventory_hostname in slurm_elastic_nodes else []) }}
