"""The Bayesian estimate: hypotheses, their evidence, and the forecast that they make together."""
