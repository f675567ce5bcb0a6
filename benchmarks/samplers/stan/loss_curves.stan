data { int n, n_cohort; array[n] int cohort; vector[n] t, premium, loss; }
transformed data { vector[n] share = loss ./ premium; vector[n] log_t = log(t); }
parameters { real<lower=0> omega, theta, sd_LR, loss_sd; real mu_LR; vector<lower=0>[n_cohort] LR; }
model {
  omega ~ lognormal(0, 0.5); theta ~ lognormal(0, 0.5); sd_LR ~ lognormal(0, 0.5); loss_sd ~ lognormal(0, 0.7);
  mu_LR ~ normal(0, 0.5); LR ~ lognormal(mu_LR, sd_LR);
  share ~ normal(LR[cohort] .* (1 - exp(-exp(omega * (log_t - log(theta))))), loss_sd);
}
