"""Drawing classes: `multinomial`, and the samples of a `Categorical`."""
