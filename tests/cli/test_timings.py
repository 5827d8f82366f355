import io

from provision.configure.ansible_events import Listener
from provision.events import Notice, Phase, Step
from provision.views.timings import Stopwatch, Timing, timings_text


def test_time_goes_to_phases_and_steps_but_not_to_waiting_for_an_answer():
    now, shown = [0], []
    watch = Stopwatch(shown.append, lambda: now[0])

    def answer_slowly(question):
        now[0] += 100
        return True

    now[0] += 1
    assert watch.not_counting(answer_slowly)("Go ahead?")
    events = [Phase("Setting up"), Step("apt"), Notice("Hm."), Step("pip"), Phase("Checking")]
    for event in events:
        watch(event)
        now[0] += 2
    assert shown == events
    assert watch.timings() == [
        Timing("Planning", 1),
        Timing("Setting up", 8, {"apt": 4, "pip": 2}),
        Timing("Checking", 2),
    ]
    assert timings_text(watch.timings()).splitlines()[-1].split() == ["In", "all", "11.0", "s"]


def test_time_is_put_down_to_the_role_of_the_slowest_node():
    events = []
    listener = Listener(io.StringIO(), events.append, print)
    starts = ["a packages", "b packages", "a nvidia", "a python", "b python", "a software"]
    for node, role in map(str.split, starts):
        listener({"event": "runner_on_start", "event_data": {"host": node, "role": role}})
    assert [e for e in events if isinstance(e, Step)] == [Step("packages"), Step("python")]


def test_a_node_that_boots_or_has_finished_is_not_the_slowest():
    events = []
    listener = Listener(io.StringIO(), events.append, print)
    for event, data in [
        ("runner_on_start", {"host": "a", "role": "login", "task_action": "gate"}),
        ("runner_on_start", {"host": "b", "role": "deeppool"}),
        ("runner_on_ok", {"host": "b", "res": {}}),
        ("runner_on_start", {"host": "c", "role": "slurm_worker"}),
    ]:
        listener({"event": event, "event_data": data})
    assert [e for e in events if isinstance(e, Step)] == [Step("deeppool"), Step("slurm worker")]
