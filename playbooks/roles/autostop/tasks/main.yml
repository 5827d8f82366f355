- name: Nothing is to stop the node, and nothing was
  ansible.builtin.meta: end_role
  when: not (autostop_watches or autostop_after > 0 or node.has_autostop)

- name: Set the deadline
  ansible.builtin.command:
    argv: [sh, -s, "{{ autostop_after }}"]
    stdin: "{{ lookup('file', 'arm-deadline.sh') }}"
  register: autostop_deadline
  changed_when: autostop_deadline.stdout != ""

- name: Stop watching for idleness
  ansible.builtin.shell:  # noqa: command-instead-of-module (one round trip instead of three)
    cmd: systemctl disable --now provision-idle && rm /etc/systemd/system/provision-idle.service
    removes: /etc/systemd/system/provision-idle.service
  when: not autostop_watches

- name: The deadline needs no watcher
  ansible.builtin.meta: end_role
  when: not autostop_watches

- name: Install the idleness watcher
  node_files:
    files:
      /usr/local/sbin/provision-idle: "{{ lookup('file', 'watch_idle.py') }}"
      /etc/systemd/system/provision-idle.service: |
        [Unit]
        Description=Power off when the cluster is unused
        [Service]
        ExecStart=/usr/local/sbin/provision-idle {{ autostop_arguments | join(' ') }}
        Restart=on-failure
        RestartSec=10
        [Install]
        WantedBy=multi-user.target

- name: Start the idleness watcher
  daemon:
    name: provision-idle
    files: [/usr/local/sbin/provision-idle, /etc/systemd/system/provision-idle.service]
