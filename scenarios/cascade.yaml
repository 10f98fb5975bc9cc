# An information cascade. Agents take turns; each sees one private chip and every earlier guess.
# Soon the guesses outweigh any chip, and the rest follow the first few, right or wrong. Agents
# take each guess as independent evidence, so later agents are certain of the majority response.
description: An information cascade, in which each agent hears all earlier guesses
seed: 1

task:
  kind: bookbag
  blocks: 200         # separate cascades
  trials: 1

population:
  - cohort: queue
    size: 30
    response: best
    trust: 0.7        # a guess counts for as much as a chip

network: {generator: line, degree: 29, update: sequential}
