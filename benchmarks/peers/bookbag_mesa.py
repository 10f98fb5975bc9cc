"""The bookbag in plain Mesa: an object for each agent, and a DataCollector."""

from math import exp, log, sqrt

import mesa
import numpy as np

from benchmarks.peers.jobs import MEASURES, NEWTON_TOLERANCE, TRUST, BookbagJob, build_trial_table

TESTIMONY_LLR = log(TRUST / (1 - TRUST))


class Learner(mesa.Agent):
    def __init__(self, model, parameter, red_probability):
        super().__init__(model)
        self.parameter, self.red_probability = parameter, red_probability

    def draw_red(self):
        fixed_draws = self.model.job.fixed_is_red
        if fixed_draws is None:
            return self.random.random() < self.red_probability
        return bool(fixed_draws[self.model.trial, self.unique_id - 1])

    def compute_alpha(self, evidence):
        if not self.model.has_budget:
            return self.parameter
        alpha, low, high, target = 1.0, 0.0, 1.0, sqrt(self.parameter)
        while True:
            kl, variance = self.compute_kl_and_variance(alpha, evidence)
            sqrt_kl = sqrt(max(kl, 0.0))
            low, high = (alpha, high) if sqrt_kl < target else (low, alpha)
            alpha += 2 * sqrt_kl * (target - sqrt_kl) / (alpha * variance)
            alpha = alpha if low <= alpha <= high else (low + high) / 2
            if low == 1.0 or abs(target - sqrt_kl) <= NEWTON_TOLERANCE * target:
                return alpha


class TwoBagLearner(Learner):
    log_odds, belief = 0.0, 0.5  # the odds are those of the second bag

    def step(self, neighbor_llr=0.0):
        llr = self.model.llr[self.draw_red()] + neighbor_llr
        self.log_odds += self.compute_alpha(llr) * llr
        self.belief = p = 1 / (1 + exp(self.log_odds))
        self.entropy = (p - 1) * self.log_odds - log(p)
        self.max_probability = max(p, 1 - p)

    def compute_kl_and_variance(self, alpha, llr):
        p = 1 / (1 + exp(self.log_odds + alpha * llr))
        return (1 - p) * alpha * llr + log(p / self.belief), p * (1 - p) * llr * llr


class SocialLearner(TwoBagLearner):
    vote = 0  # +1 for the second bag, −1 for the first

    def observe_neighbors(self):
        self.step(TESTIMONY_LLR * sum([neighbor.vote for neighbor in self.neighbors]))

    def sample_response(self):
        fixed_draws = self.model.job.fixed_responses
        if fixed_draws is None:
            self.vote = -1 if self.random.random() < self.belief else 1
        else:
            self.vote = 1 if fixed_draws[self.model.trial, self.unique_id - 1] else -1

    def observe_and_respond(self):
        self.observe_neighbors()
        self.sample_response()


class ManyBagLearner(Learner):
    def __init__(self, model, parameter, red_probability):
        super().__init__(model, parameter, red_probability)
        self.log_q = np.full(model.job.bag_count, -log(model.job.bag_count))

    def step(self):
        log_likelihood = self.model.log_likelihood[self.draw_red()]
        self.log_q += self.compute_alpha(log_likelihood) * log_likelihood
        weights = np.exp(self.log_q)
        total = float(weights.dot(self.model.ones))
        self.log_q -= log(total)
        self.belief = weights.item(0) / total
        self.max_probability = weights.item(weights.argmax()) / total
        self.entropy = -float(weights.dot(self.log_q)) / total

    def compute_kl_and_variance(self, alpha, log_likelihood):
        weights = np.exp(self.log_q + alpha * log_likelihood)
        total, weighted = float(weights.dot(self.model.ones)), weights * log_likelihood
        mean = float(weights.dot(log_likelihood)) / total
        return alpha * mean - log(total), float(weighted.dot(log_likelihood)) / total - mean * mean


class Population(mesa.Model):
    def __init__(self, job: BookbagJob):
        super().__init__(rng=job.seed)
        self.job, self.trial, self.has_budget = job, 0, job.rule == "budget"
        self.log_likelihood, self.ones = list(job.log_likelihood), np.ones(job.bag_count)
        self.llr = [
            float(color_log_likelihood[1] - color_log_likelihood[0])
            for color_log_likelihood in self.log_likelihood
        ]
        agent_class = ManyBagLearner if job.bag_count > 2 else TwoBagLearner
        agent_class = agent_class if job.edges is None else SocialLearner
        parameters, red_probabilities = (
            array.tolist() for array in job.sample_population(self.rng)
        )
        agents = [
            agent_class(self, *arguments)
            for arguments in zip(parameters, red_probabilities, strict=True)
        ]
        if job.edges is not None:  # lists of agents are faster than Mesa's network space
            for agent in agents:
                agent.neighbors = []
            for source, target in job.edges.tolist():
                agents[source].neighbors.append(agents[target])
                agents[target].neighbors.append(agents[source])
        self.collector = mesa.DataCollector(agent_reporters={name: name for name in MEASURES})

    def step(self):
        if self.job.edges is None:
            self.agents.do("step")
        elif self.job.is_sequential:
            self.agents.do("observe_and_respond")
        else:
            self.agents.do("observe_neighbors").do("sample_response")
        self.collector.collect(self)
        self.trial += 1


def run_job(job: BookbagJob):
    model = Population(job)
    for _ in range(job.trial_count):
        model.step()
    measures = model.collector.get_agent_vars_dataframe().to_numpy().T
    model.remove_all_agents()  # breaks the reference cycles, so that repeats do not accumulate
    model.collector = None
    return build_trial_table(
        MEASURES, measures.reshape(len(MEASURES), job.trial_count, job.agent_count)
    )
