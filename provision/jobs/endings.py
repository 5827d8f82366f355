"""Keeps how a job ended on a cluster without accounts, whose Slurm forgets that within minutes.

The launcher stays as the script's parent, and writes a row like sacct's for each task.
"""

import shlex

from provision.remote.agent import Agent

# A task that Slurm has ended stays UNKNOWN, since no process is told why.
_WATCH = r"""
provision_note() {
    local job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}
    mkdir -p "$provision_endings" && printf 'version 1\n%s|%s|%s|%s:0|0:%s|%s||%s\n' \
        "$SLURM_JOB_ID" "$job${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}" "$1" "$2" \
        "$SECONDS" "$SLURM_JOB_NODELIST" \
        "${SLURM_ARRAY_TASK_COUNT:+tasks=$SLURM_ARRAY_TASK_COUNT}" \
        > "$provision_endings/$job.$SLURM_JOB_ID"
} 2> /dev/null
provision_note UNKNOWN 0
for signal in HUP INT QUIT TERM USR1 USR2 ALRM URG XCPU; do
    trap "provision_signals+=\ $signal; kill -$signal \$! 2> /dev/null" $signal
done
(trap - INT QUIT; provision_run "$@") <&0 &
until seen=$provision_signals; wait $!; status=$?; [ "$seen" = "$provision_signals" ]; do :; done
case "$status $provision_signals" in
*TERM*) ;;
0\ *) provision_note COMPLETED 0 ;;
*) provision_note FAILED $status ;;
esac
exit $status
"""


def folder_if_needed(agent: Agent, receipt: str) -> str:
    """Returns the folder for a job's rows, or "" if the cluster has accounts."""
    if agent.is_foreign and agent.run("sacct", "-nX", "--starttime=now").returncode:
        return f"{agent.work}/.provision/endings/{receipt}"
    return ""


def watching(start: str, folder: str) -> str:
    """Returns the bash code that runs the command `start`, passes signals on, and notes its end."""
    return f"provision_endings={shlex.quote(folder)}\nprovision_run() {{ {start}; }}{_WATCH}"


def read(agent: Agent, folder: str, job: int) -> str | None:
    return agent.run("sh", "-c", 'cat "$0".*', f"{folder}/{job}").stdout if folder else None
