"""Running means, scales, quantiles, blends and bands, shared by the estimators."""
