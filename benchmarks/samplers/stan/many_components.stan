// The components are sampled without their order, and sorted afterwards.
data {
  int n, K;
  vector[n] y;
}
parameters {
  simplex[K] share;
  vector[K] centre;
  vector<lower=0>[K] width;
}
model {
  vector[K] log_height = log(share) - log(width);
  share ~ dirichlet(rep_vector(2, K));
  centre ~ normal(0, 5);
  width ~ lognormal(0, 0.5);
  for (i in 1:n) target += log_sum_exp(log_height - 0.5 * square((y[i] - centre) ./ width));
}
generated quantities {
  vector[K] weight, mu, sigma;
  {
    array[K] int order = sort_indices_asc(centre);
    weight = share[order];
    mu = centre[order];
    sigma = width[order];
  }
}
