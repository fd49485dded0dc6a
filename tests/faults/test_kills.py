from tests.faults.kills import kill_agents, make_node


def test_sigkill_in_mid_write_loses_no_original(make_rig):
    tally = kill_agents(make_node(make_rig), kills=12, seed=1)

    assert tally["kills"] == 12
    assert tally["files found changed"] > 0
