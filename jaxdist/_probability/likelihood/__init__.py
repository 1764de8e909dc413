"""The probability of given classes: `log_prob` and its kin, and `multinomial_log_prob`."""
