import networkx as nx
import numpy as np
import pytest
from scipy.special import logit

import boundedbayes as bb
from boundedbayes.scenario.network import Network
from boundedbayes.simulation.graphs import build_graph
from support import twin
from support.scenarios import make_bookbag_scenario, make_concept_scenario, run_trials

CHIP_LLR, TESTIMONY_LLR = np.log(7 / 3), np.log(0.8 / 0.2)


def simulate_log_odds(network, script, size=3, **learner):
    settings = {"trust": 0.8, "response": "best"} | learner
    table = run_trials(
        make_bookbag_scenario({"script": script}, size=size, top={"network": network}, **settings)
    )
    return logit(table.belief).to_numpy().reshape(-1, size)


def test_simultaneous_agents_observe_previous_trial():
    actual = simulate_log_odds({"edges": [[0, 1], [1, 2]]}, ["red", "blue"], lam=1)
    np.testing.assert_allclose(
        actual, [[CHIP_LLR / 2] * 3, [TESTIMONY_LLR / 2, TESTIMONY_LLR, TESTIMONY_LLR / 2]]
    )


def test_sequential_agents_observe_predecessors_in_same_trial():
    actual = simulate_log_odds({"edges": [[0, 1], [1, 2]], "update": "sequential"}, ["red", "blue"])
    first_trial = [CHIP_LLR, CHIP_LLR + TESTIMONY_LLR, CHIP_LLR + TESTIMONY_LLR]
    np.testing.assert_allclose(
        actual, [first_trial, [TESTIMONY_LLR, 3 * TESTIMONY_LLR, 2 * TESTIMONY_LLR]]
    )


def test_directed_edge_is_one_way_and_deduplicated():
    edges = [[0, 1], [0, 1], [1, 1]]
    actual = simulate_log_odds({"edges": edges, "directed": True}, ["red", "blue"], size=2)
    np.testing.assert_allclose(actual[1], [0, TESTIMONY_LLR], atol=1e-12)


def test_block_starts_without_messages_and_neighbors_share_bag():
    source = make_bookbag_scenario(
        {"blocks": 9, "trials": 2}, top={"network": {"generator": "complete"}}
    )
    table = run_trials(source)
    first_trial = table[table.trial == 1]
    np.testing.assert_allclose(first_trial.belief, first_trial.bayes_belief)
    assert (table.groupby("block").truth.nunique() == 1).all()
    assert (first_trial.groupby("block").llr.nunique() == 2).all()


@pytest.mark.parametrize("update", ["simultaneous", "sequential"])
def test_mixed_network_matches_reference_implementation(update):
    proportions = np.array([[0.6, 0.4], [0.3, 0.7], [0.1, 0.9]])
    bags = {
        name: {"red": red, "blue": blue}
        for name, (red, blue) in zip("ABC", proportions, strict=True)
    }
    graph = nx.gnm_random_graph(90, 150, seed=1)
    rules = {"budgeted": {"budget": 0.1}, "slow": {"lam": 2, "forgetting": 0.2}}
    result = bb.run(
        make_bookbag_scenario({"bags": bags, "trials": 5})
        | {
            "network": {"edges": graph, "update": update},
            "population": [
                {"cohort": "budgeted", "size": 10, "trust": 0.6, "stop_at": 50, "budget": 0.1},
                {"cohort": "slow", "size": 80, "trust": 0.6, **rules["slow"]},
            ],
        }
    )
    table = result.trials.join(result.stimuli[["red", "blue"]])
    responses_by_trial = {
        (row.agent, row.trial): "ABC".index(row.response) for row in table.itertuples()
    }
    testimony = np.log(np.where(np.eye(3), 0.6, 0.2))
    for agent, rows in table.groupby("agent"):
        log_likelihoods = []
        for row in rows.itertuples():
            observed_keys = [
                (neighbor, row.trial - (update == "simultaneous" or neighbor > agent))
                for neighbor in graph[agent]
            ]
            neighbor_evidence = sum(
                testimony[responses_by_trial[key]]
                for key in observed_keys
                if key in responses_by_trial
            )
            log_likelihoods.append(np.log(proportions) @ [row.red, row.blue] + neighbor_evidence)
        beliefs = [
            step.belief[0]
            for step in twin.simulate_learner(
                np.ones(3), log_likelihoods, **rules[rows.cohort.iloc[0]]
            )
        ]
        np.testing.assert_allclose(rows.belief, beliefs, rtol=1e-7)


@pytest.mark.parametrize("update", ["simultaneous", "sequential"])
def test_a_response_labels_the_group_that_it_answered(update):
    # With trust = 1 − noise, testimony is equivalent to one more labelled item.
    items = ["big red", "small red", "big blue", "small blue"]
    task = {
        "features": {"size": ["big", "small"], "colour": ["red", "blue"]},
        "concepts": ["red"],
        "noise": 0.1,
    }
    script = [{"show": items[:1], "test": items[1:3]}, {"show": items[3:], "test": items[2:]}]
    network = {"edges": [[0, 1]], "directed": True, "update": update}
    table = run_trials(
        make_concept_scenario(
            task | {"script": script}, size=2, trust=0.9, top={"network": network}
        )
    )
    responses = table.response[table.agent == 0].tolist()
    equivalent_script = [
        trial | {"passed": [label]} for trial, label in zip(script, [1, 0], strict=True)
    ]
    for response_trial, observing_trial in [(0, 0), (1, 1)] if update == "sequential" else [(0, 1)]:
        equivalent_script[observing_trial]["show"] = (
            equivalent_script[observing_trial]["show"] + script[response_trial]["test"]
        )
        equivalent_script[observing_trial]["passed"] += [
            responses[response_trial] & 1,
            responses[response_trial] >> 1,
        ]
    expected = run_trials(make_concept_scenario(task | {"script": equivalent_script}, size=1))
    for column in ("kl", "entropy"):
        np.testing.assert_allclose(table[column][table.agent == 1], expected[column], rtol=1e-6)


@pytest.mark.parametrize("stimuli", ["shared", "own"])
def test_neighbors_share_concept_order(stimuli):
    network = {"generator": "ring", "degree": 2}
    source = make_concept_scenario(
        {"stimuli": stimuli}, inference={"particles": 3}, top={"network": network}
    )
    table = run_trials(source)
    assert (table.groupby("block").concept.nunique() == 1).all()
    assert table.concept.nunique() == 6


@pytest.mark.parametrize("generator", ["ring", "random", "regular", "small_world", "scale_free"])
def test_generators_produce_specified_mean_degree(generator):
    graph = build_graph(Network(generator=generator, degree=6), 2000, 1)
    assert len(graph.neighbors) / 2000 == pytest.approx(6, rel=0.06)
    pairs = set(map(tuple, graph.list_edges().tolist()))
    assert pairs == {(target, source) for source, target in pairs}


@pytest.mark.parametrize(
    ("network", "reference"),
    [
        ({"generator": "random"}, nx.gnp_random_graph(2000, 6 / 1999, seed=1)),
        ({"generator": "small_world", "rewiring": 0.3}, nx.watts_strogatz_graph(2000, 6, 0.3, 1)),
    ],
)
def test_generators_match_networkx_statistics(network, reference):
    generated = nx.Graph(build_graph(Network(degree=6, **network), 2000, 1).list_edges().tolist())
    degree_sds = [
        np.std([degree for _, degree in graph.degree]) for graph in (generated, reference)
    ]
    assert degree_sds[0] == pytest.approx(degree_sds[1], rel=0.08)
    assert nx.transitivity(generated) == pytest.approx(nx.transitivity(reference), abs=0.02)


@pytest.mark.parametrize(
    "generator", ["ring", "regular", "small_world", "scale_free", "line", "random"]
)
@pytest.mark.parametrize("size", [2, 3, 7, 20, 21])
def test_edge_count_matches_degree_in_small_graphs(generator, size):
    for degree in range(1, size):
        if degree % 2 and generator in ("ring", "small_world"):
            continue
        if size * degree % 2 and generator == "regular":
            continue
        network = Network(generator=generator, degree=degree)
        seed_count = 50 if generator == "random" else 2
        counts = [len(build_graph(network, size, seed).neighbors) for seed in range(seed_count)]
        if generator == "random":  # twice a binomial count
            variance = 2 * size * degree * (1 - degree / (size - 1))
            assert abs(np.mean(counts) - size * degree) <= 4 * np.sqrt(variance / seed_count)
        elif generator == "line":
            assert set(counts) == {sum(min(agent, degree) for agent in range(size))}
        else:
            assert set(counts) == {size * degree // 2 * 2}


def test_scale_free_degrees_follow_barabasi_albert_distribution():
    size, edges_per_agent = 20_000, 3
    graph = build_graph(Network(generator="scale_free", degree=2 * edges_per_agent), size, 1)
    degrees = np.diff(graph.offsets)
    for degree in (3, 4, 6, 12, 40):
        expected = edges_per_agent * (edges_per_agent + 1) / (degree * (degree + 1))
        standard_error = np.sqrt(expected * (1 - expected) / size)
        assert abs(np.mean(degrees >= degree) - expected) <= 4 * standard_error


@pytest.mark.parametrize("network", [{"generator": "random"}, {"generator": "small_world"}])
def test_the_largest_degree_gives_the_complete_graph(network):
    assert len(build_graph(Network(degree=6, **network), 7, 1).neighbors) == 42


def test_graph_nodes_are_indexed_in_insertion_order():
    network = Network(edges=nx.DiGraph([("z", "a"), ("m", "z")]))
    assert build_graph(network, 3, 1).list_edges().tolist() == [[2, 0], [0, 1]]


def test_networkx_graph_is_accepted_as_network():
    from_graph, from_generator = (
        run_trials(make_bookbag_scenario(size=4, top={"network": network}))
        for network in (nx.complete_graph(4), {"generator": "complete"})
    )
    assert from_graph.equals(from_generator)


def test_line_connects_each_agent_to_its_predecessors():
    graph = build_graph(Network(generator="line", degree=2), 4, 1)
    assert graph.list_edges().tolist() == [[0, 1], [0, 2], [1, 2], [1, 3], [2, 3]]


def test_an_edge_list_file_is_read_into_the_scenario(tmp_path):
    (tmp_path / "edges.csv").write_text("Friends\n\nSource;Target\n0;1\n2;1\n")
    (tmp_path / "s.yaml").write_text(
        "task: {kind: bookbag}\npopulation: [{size: 3}]\nnetwork: {edges: edges.csv}"
    )
    assert "edges: 0-1 2-1" in bb.load_scenario(tmp_path / "s.yaml").to_yaml()


def test_neighbors_are_accessible_through_mesa():
    graph = nx.path_graph(4)
    top_level = {"network": {"edges": graph}, "conditions": ["x", "y"]}
    model = bb.PopulationModel(make_bookbag_scenario(size=4, top=top_level))
    agent = model.agents[5]
    assert sorted(neighbor.agent for neighbor in agent.cell.neighborhood.agents) == [4, 6]
    assert [neighbor.agent for neighbor in model.agents[3].neighbours] == [2]
    assert model.space[5] is agent.cell
