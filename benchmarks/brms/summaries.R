# `Rscript summaries.R FOLDER ...` hands the draws in each folder to brms, and writes what it and marginaleffects find.
suppressMessages({library(brms); library(posterior); library(jsonlite)})

SHOWN <- "^(b|bsp|sd|cor|sds|sdgp|lscale|simo|meanme|sdme|rescor|sigma|shape|phi|nu|zi|hu|ar|sderr|sbhaz)(_|\\[|$)"

described <- function(draws, chains) {
  draws <- matrix(draws, ncol = chains)
  list(mean = mean(draws), sd = sd(draws), mcse = mcse_mean(draws), ess = ess_bulk(draws), r_hat = rhat(draws))
}

effects_of <- function(fit, effect) {
  draws <- function(estimates) marginaleffects::get_draws(estimates, shape = "DxP")
  averages <- draws(marginaleffects::avg_predictions(fit, variables = effect))
  found <- list(
    expected = averages[, 2],
    difference = draws(marginaleffects::avg_comparisons(fit, variables = effect)),
    ratio = draws(marginaleffects::avg_comparisons(fit, variables = effect, comparison = "ratioavg"))
  )
  if (length(unique(fit$data[[names(effect)]])) > 2 && is.numeric(effect[[1]])) {
    found$slope <- draws(marginaleffects::avg_slopes(fit, variables = names(effect)))
  }
  lapply(found, described, nchains(fit))
}

for (folder in commandArgs(TRUE)) {
  case <- readRDS(file.path(folder, "case.rds"))
  fit <- case$fit
  fit$fit <- rstan::read_stan_csv(list.files(folder, "^chain", full.names = TRUE))
  fit <- rename_pars(fit)
  draws <- as_draws_array(fit, variable = SHOWN, regex = TRUE)
  found <- list(parameters = sapply(variables(draws), function(it) described(draws[, , it], nchains(fit)), simplify = FALSE))
  set.seed(1)
  if (!is.null(case$grid)) found$predictions <- apply(posterior_epred(fit, case$grid), 2, described, nchains(fit))
  if (!is.null(case$effect)) found$effects <- effects_of(fit, case$effect)
  write_json(found, file.path(folder, "summary.json"), auto_unbox = TRUE, digits = NA, na = "null")
}
