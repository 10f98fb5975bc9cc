"""The likelihood of concept data, by default from error histograms. See docs/fitting-concepts.md.

`stimulus_sequences` groups the rows; `hypothesis_selection` selects each sequence's truth tables;
`predictive` computes predictive probabilities from them; `local_approximation` combines these into
each row's probability; and `likelihood` adds lapses and takes logarithms.

`selection` chooses `sequential` instead for anything but plain probability matching, and
`simulated` for particles, raters and the other latent states that have no exact sum.
"""
