# `Rscript programs.R FOLDER [NAME ...]` writes each case's request, and brms's program with the same priors.
suppressMessages({library(brms); library(jsonlite)})
arguments <- commandArgs(TRUE)

FAMILIES <- list(
  normal = "gaussian", student_t = "student", gamma = "Gamma", beta = "Beta", negative_binomial = "negbinomial",
  ordinal = "cumulative", zero_inflated_negative_binomial = "zero_inflated_negbinomial"
)
DEFAULT_LINKS <- list(gamma = "log")

their_family <- function(family, link) {
  link <- link %||% DEFAULT_LINKS[[family]]
  do.call(brmsfamily, c(list(tolower(FAMILIES[[family]] %||% family)), link = link))
}

their_parameter <- function(name, family) switch(name,
  p_zero = if (startsWith(family, "hurdle")) "hu" else "zi",
  phi = if (family == "beta") "phi" else "shape",
  name
)

# The baseline hazard that bayesd chooses for right-censored times with few ties.
baseline <- function(data) {
  events <- data$time[data$censored == 0]
  intervals <- round(length(events)^(1 / 3))
  knots <- toString(quantile(events, seq_len(intervals - 1) / intervals))
  sprintf("bhaz(knots = c(%s), Boundary.knots = c(0, %s))", knots, max(data$time))
}

their_formula <- function(formulas, family, link) {
  left <- sub(" *[~|].*", "", formulas)
  if (length(formulas) > 1 && left[2] %in% c("sigma", "phi", "shape", "p_zero")) {
    formulas[2] <- sub(left[2], their_parameter(left[2], family), formulas[2])
    return(do.call(bf, c(lapply(formulas, as.formula), family = list(their_family(family, link)))))
  }
  parts <- Map(function(formula, name) {
    bf(as.formula(formula), family = their_family(if (is.list(family)) family[[name]] else family, link))
  }, formulas, left)
  if (length(parts) > 1) return(do.call(mvbf, c(unname(parts), rescor = FALSE)))
  if (startsWith(left, "mvbind")) parts[[1]] + set_rescor(TRUE) else parts[[1]]
}

# One prior for each class of parameters, scaled to the outcome. Gives brms's priors and ours.
priors_of <- function(formula, data, family, is_centred_alike, nonzero, has_grid) {
  wanted <- as.data.frame(default_prior(formula, data))
  slopes <- wanted[wanted$class == "b" & wanted$coef != "", ]
  wanted <- unique(wanted[wanted$coef == "" | wanted$class %in% c("simo", "lscale"), ])
  wanted <- wanted[wanted$group == "" | wanted$class %in% c("meanme", "sdme"), ]
  stan <- standata(formula, data)
  theirs <- empty_prior(); ours <- list()
  for (at in seq_len(nrow(wanted))) with(wanted[at, ], {
    part <- if (resp == "") formula else formula$forms[[resp]]
    name <- if (resp == "" || !is.list(family)) family else family[[resp]]
    y <- stan[[paste0("Y", if (resp != "") "_", resp)]]
    is_mean <- dpar == "" || startsWith(dpar, "mu")
    if (is.null(y) && class %in% c("b", "Intercept")) return()
    linked <- if (is.null(y) || !is_mean || !name %in% c("normal", "student_t", "lognormal", "gamma", "weibull")) NULL
      else if (name == "normal" && part$family$link == "identity" || name == "student_t") y else log(y)
    centre <- signif(if (is.null(linked)) 0 else mean(linked), 3)
    scale <- signif(if (is.null(linked)) 1 else sd(linked), 3)
    noise <- if (name[[1]] == "normal" && !is.null(y)) signif(sd(y), 3) else scale
    measured <- stan$Xn_1
    prior <- switch(class,
      b = sprintf("normal(0, %s)", 2 * scale),
      Intercept = sprintf("normal(%s, %s)", centre, scale * if (is_centred_alike) 3 else 300),
      sd = , sdgp = , sderr = sprintf("normal(0, %s)", scale),
      sigma = sprintf("normal(0, %s)", noise),
      cor = , rescor = "lkj(2)",
      ar = "normal(0, 0.5)",
      shape = , phi = "gamma(2, 0.1)",
      nu = "gamma(2, 0.1)",
      zi = , hu = "beta(2, 4)",
      meanme = sprintf("normal(%s, %s)", signif(mean(measured), 3), signif(3 * sd(measured), 3)),
      sdme = sprintf("normal(0, %s)", signif(3 * sd(measured), 3)),
      lscale = if (coef != "") sprintf("lognormal(%s, 0.7)", signif(log(diff(range(stan$Xgp_1)) / 4), 3)),
      NULL  # the defaults agree, as for simplexes; or the parameters differ, as for splines
    )
    if (is.null(prior)) return()
    own <- prior
    if (class == "nu") own <- "truncated(gamma(2, 0.1), lower=1)"
    if (class == "b" && !is.null(nonzero)) {
      spread <- if (is.null(linked)) 2 else scale
      width <- nonzero / (stan$K - 1 - nonzero) / sqrt(stan$N) * if (is.null(linked)) spread else 1
      prior <- sprintf("horseshoe(scale_global = %s, scale_slab = %s)", width, 2 * spread)
      own <- sprintf("horseshoe(nonzero = %s)", nonzero)
    }
    if (class == "b" && has_grid) prior <- sprintf("normal(0, %s)", 20 * scale)  # it also holds a spline's line
    if (class == "b" && has_grid) own <- prior
    theirs <<- theirs + set_prior(prior, class, coef = coef, resp = resp, dpar = dpar)
    renamed <- function(it) switch(it, zi = , hu = "p_zero", shape = if (grepl("negative", name[[1]])) "phi" else it, sub("^mu", "", it))
    if (class == "b" && all(grepl("^(s|t2)[A-Z_a-z]*_[0-9]+$", slopes[slopes$dpar == dpar, "coef"]))) return()
    ours[[paste(c(renamed(class), if (dpar != "") renamed(dpar), if (resp != "") resp), collapse = "_")]] <<- own
  })
  list(theirs = theirs, ours = ours)
}

case <- function(name, data, formula, family = "normal", link = NULL, theirs = formula, grid = NULL, effect = NULL,
                 unlike = NULL, is_centred_alike = TRUE, nonzero = NULL, prior_only = FALSE, init = 2) {
  if (length(arguments) > 1 && !name %in% arguments[-1]) return(invisible())
  words <- unlist(regmatches(c(formula, theirs), gregexpr("[[:alnum:]_]+", c(formula, theirs))))
  data <- droplevels(na.omit(data[names(data) %in% words]))
  is_ordered <- vapply(names(data), function(it) grepl(sprintf("^%s |mo\\(%s\\)", it, it), formula[1]), TRUE)
  data[!is_ordered] <- lapply(data[!is_ordered], function(x) if (is.ordered(x)) factor(x, ordered = FALSE) else x)
  if (identical(family, "cox")) theirs <- sub("BASELINE", baseline(data), theirs)
  model <- their_formula(theirs, family, link)
  priors <- priors_of(model, data, family, is_centred_alike, nonzero, !is.null(grid))
  fit <- brm(model, data, prior = priors$theirs, sample_prior = if (prior_only) "only" else "no", empty = TRUE)
  request <- list(
    formula = formula, family = family, link = link, priors = priors$ours, prior_only = prior_only,
    data = lapply(data, function(x) I(if (is.factor(x)) as.character(x) else x)),
    levels = if (any(vapply(data, is.factor, TRUE))) lapply(Filter(is.factor, data), levels)
  )
  folder <- file.path(arguments[1], name)
  dir.create(folder, FALSE, TRUE)
  written <- list(request = Filter(Negate(is.null), request), grid = grid, effect = effect, unlike = unlike, init = init)
  write_json(written, file.path(folder, "case.json"), auto_unbox = TRUE, digits = NA, null = "null", dataframe = "columns")
  stan <- lapply(unclass(standata(fit)), function(x) if (is.null(dim(x)) && length(x) == 1) unbox(x) else unclass(x))
  write_json(stan, file.path(folder, "data.json"), digits = NA, na = "string")
  writeLines(stancode(fit), file.path(folder, "model.stan"))
  saveRDS(list(fit = fit, grid = grid, effect = effect), file.path(folder, "case.rds"))
  cat(name, "\n", sep = "")
}

script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
suppressWarnings(source(file.path(dirname(script), "cases.R")))
