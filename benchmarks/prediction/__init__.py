"""Back-tests the peak predictors on a usage trace."""
