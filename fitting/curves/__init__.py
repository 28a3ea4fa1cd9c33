"""The curve fit: families of formulas, metrics, and the search for the best coefficients."""
