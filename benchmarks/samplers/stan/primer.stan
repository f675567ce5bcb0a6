parameters { real a; real b; real<lower=0> tau; real<lower=0> sigma; }
model { [a, b, tau, sigma] ~ std_normal(); }
