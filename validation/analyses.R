# Run the analyses in a folder: Rscript analyses.R FOLDER N ... reads N.json and N.csv, and writes N.r.json.
#
# An engine takes the analysis and a formula. It gives the model, with whatever its package does not give in the
# usual way. Every figure is an estimate with its standard error, in oddsmith's order and with its signs.

suppressMessages({library(jsonlite); library(survival); library(survey); library(geepack)})
options(survey.lonely.psu = "adjust", marginaleffects_safe = FALSE)

tight <- glm.control(epsilon = 1e-13, maxit = 500)
figures <- function(estimate, std_error = NA) {
  list(estimate = I(as.numeric(estimate)), std_error = I(rep_len(as.numeric(std_error), length(estimate))))
}
new_rows <- function(a) head(a$rows, 5)

engines <- list(
  glmmTMB = function(a, formula) {
    family <- get(a$family, asNamespace("glmmTMB"))(a$link)
    model <- glmmTMB::glmmTMB(formula, a$rows, family, dispformula = reformulate(a$dispersion))
    predictions <- function() do.call(figures, unname(predict(model, new_rows(a), type = "response", se.fit = TRUE)))
    list(model = model, coef = glmmTMB::fixef(model)$cond, vcov = vcov(model)$cond, loglik = -model$fit$objective,
         predictions = predictions)
  },
  glm = function(a, formula) {
    family <- binomial(a$link)
    start <- c(family$linkfun(mean(a$rows$y)), numeric(ncol(model.matrix(formula, a$rows)) - 1))
    model <- glm(formula, family, a$rows, start = start, control = tight)
    is_on_bound <- family$link %in% c("log", "identity") && any(abs(fitted(model) - 0.5) > 0.5 - 1e-5)
    list(model = model, loglik = logLik(model), is_on_bound = is_on_bound)
  },
  multinom = function(a, formula) {
    a$rows$y <- factor(a$rows$y)
    model <- nnet::multinom(formula, a$rows, Hess = TRUE, trace = FALSE, maxit = 1000, reltol = 1e-14)
    list(model = model, coef = setNames(c(t(coef(model))), colnames(vcov(model))), loglik = logLik(model))
  },
  clm = function(a, formula) {
    a$rows$y <- ordered(a$rows$y)
    model <- do.call(ordinal::clm, list(formula, data = a$rows, link = a$link, threshold = a$thresholds))
    list(model = model, coef = model$beta, loglik = logLik(model))
  },
  svyglm = function(a, formula) {
    replicates <- grep("^rep", names(a$rows))
    design <- switch(a$design,
      weights = svydesign(~1, weights = ~w, data = a$rows),
      clusters = svydesign(~g, weights = ~w, data = a$rows),
      strata = svydesign(~g, strata = ~s, weights = ~w, data = a$rows),
      fpc = svydesign(~g, strata = ~s, fpc = ~N, weights = ~w, data = a$rows),
      jackknife = svrepdesign(data = a$rows, weights = ~w, repweights = a$rows[replicates], type = "JK1",
                              scale = 1 - 1 / length(replicates), mse = TRUE))
    domain <- do.call(subset, list(design, str2lang(a$where)))
    # With replicates, svyglm takes a column named g for its own call.
    domain$variables$g <- NULL
    family <- get(sub("^(binomial|poisson)", "quasi\\1", a$family))()
    model <- do.call("svyglm", list(formula, domain, family = family, control = tight))
    df <- degf(domain)
    # The adjusted Wald test.
    p_value <- function(chi_square, q) pf(chi_square * (df - q + 1) / (df * q), q, df - q + 1, lower.tail = FALSE)
    list(model = model, p_value = p_value)
  },
  geeglm = function(a, formula) {
    model <- do.call("geeglm", list(formula, a$family, a$rows, id = a$rows$g, corstr = a$correlation,
                                           control = geese.control(epsilon = 1e-9, maxit = 200)))
    list(model = model, p_value = f_test(length(unique(a$rows$g)) - 1))
  },
  clogit = function(a, formula) {
    model <- do.call("clogit", list(update(formula, ~ . + strata(g)), a$rows, method = "exact"))
    list(model = model, loglik = logLik(model))
  },
  fixest = function(a, formula) {
    formula <- as.formula(paste(deparse1(formula), "|", a$factors))
    is_linear <- a$family == "gaussian"
    model <- if (is_linear) fixest::feols(formula, a$rows, fixef.tol = 1e-10, fixef.rm = "none")
             else fixest::feglm(formula, a$rows, a$family, glm.tol = 1e-12, fixef.tol = 1e-10, fixef.rm = "perfect_fit")
    uses_df <- is_linear && a$vcov == "observed"
    covariance <- vcov(model, switch(a$vcov, observed = "iid", HC0 = "hetero", CR0 = ~g),
                       ssc = fixest::ssc(K.adj = uses_df, K.fixef = "full", G.adj = FALSE))
    df <- if (a$vcov == "CR0") length(unique(a$rows$g[fixest::obs(model)])) - 1
          else if (is_linear) nobs(model) - model$nparams else Inf
    list(model = model, vcov = covariance, p_value = f_test(df), df = df)
  },
  sandwich = function(a, formula) {
    is_linear <- a$family == "gaussian"
    model <- if (is_linear) lm(formula, a$rows) else glm(formula, a$family, a$rows, control = tight)
    if (startsWith(a$vcov, "HC")) {
      return(list(model = model, vcov = sandwich::vcovHC(model, a$vcov), p_value = f_test(if (is_linear) df.residual(model) else Inf)))
    }
    covariance <- clubSandwich::vcovCR(model, a$rows$g, a$vcov)
    hotelling <- function(chi_square, q) {
      clubSandwich::Wald_test(model, clubSandwich::constrain_zero(tail(seq_along(coef(model)), q)), covariance)$p_val
    }
    list(model = model, vcov = as.matrix(covariance),
         p_value = if (a$vcov == "CR2") hotelling else f_test(length(unique(a$rows$g)) - 1))
  },
  glmnet = function(a, formula) {
    x <- model.matrix(formula, a$rows)[, -1]
    model <- glmnet::glmnet(x, a$rows$y, a$family, weights = a$rows$w, alpha = a$mix, lambda = a$strength,
                            thresh = 1e-14, type.multinomial = "grouped")
    b <- coef(model)
    # A multinomial model's levels are measured from the first.
    b <- if (is.list(b)) unlist(lapply(1:2, function(j) setNames(as.numeric(b[[j + 1]] - b[[1]]), paste0(j, ":", c("Intercept", colnames(x))))))
         else setNames(as.numeric(b), rownames(b))
    list(model = model, coef = b, vcov = matrix(NA, length(b), length(b), dimnames = list(names(b), names(b))),
         predictions = function() figures(predict(model, x[1:5, ], type = "response")))
  }
)

f_test <- function(df) function(chi_square, q) pf(chi_square / q, q, df, lower.tail = FALSE)

from_table <- function(table) {
  if ("group" %in% names(table)) table <- table[order(table$group), ]
  figures(table$estimate, table$std.error)
}

# Averages are over all the rows, with the covariates taken as fixed.
margins <- function(a, fit) {
  averaged <- function(method, ...) {
    weights <- if (a$engine == "svyglm") "w" else FALSE
    as.data.frame(method(fit$model, newdata = a$rows, vcov = fit$vcov, wts = weights, ...))
  }
  tables <- list(averaged(marginaleffects::avg_slopes, variables = "x"),
                 averaged(marginaleffects::avg_comparisons, variables = "f"),
                 averaged(marginaleffects::avg_comparisons, variables = "b",
                          comparison = if (identical(a$family, "gaussian")) "difference" else "ratio"))
  Reduce(function(left, right) Map(c, left, right), lapply(tables, from_table))
}

# Each later level of f less each earlier one, where x is 0.5.
contrasts <- function(a, fit) {
  given <- if (a$engine %in% c("sandwich", "geeglm")) list(vcov. = fit$vcov)
  grid <- do.call(emmeans::emmeans, c(list(fit$model, "f", at = list(x = 0.5), data = a$rows), given,
                                      if (a$engine == "clogit") list(nuisance = "g")))
  table <- summary(pairs(grid, adjust = "none"))
  figures(-table$estimate, table$SE)
}

analyse <- function(a) {
  fit_to <- function(terms) engines[[a$engine]](a, reformulate(c(terms, a$offset), str2lang(a$left)))
  fit <- fit_to(a$terms)
  if (is.null(fit[["coef"]])) fit$coef <- coef(fit$model)
  if (is.null(fit$vcov)) fit$vcov <- vcov(fit$model)
  b <- fit$coef
  covariance <- fit$vcov[names(b), names(b)]
  # fixest writes I(z^2) as I(I(z^2)).
  result <- list(names = I(sub("^I\\(I\\((.*)\\)\\)$", "I(\\1)", names(b))), coefficients = figures(b, sqrt(diag(covariance))),
                 loglik = as.numeric(fit$loglik), is_on_bound = isTRUE(fit$is_on_bound))
  wants <- function(follow_up) follow_up %in% a$follow_ups
  if (wants("lr")) {
    smaller <- fit_to(head(a$terms, -1))
    q <- length(b) - length(if (is.null(smaller[["coef"]])) coef(smaller$model) else smaller$coef)
    result$p_value <- pchisq(2 * (result$loglik - as.numeric(smaller$loglik)), q, lower.tail = FALSE)
  }
  if (wants("wald")) {
    tested <- tail(seq_along(b), length(unique(a$rows$f)) - 1)
    result$chi_square <- drop(b[tested] %*% solve(covariance[tested, tested], b[tested]))
    result$p_value <- fit$p_value(result$chi_square, length(tested))
    result$df <- fit[["df"]]
  }
  if (wants("predictions")) {
    result$predictions <- if (is.null(fit$predictions)) {
      type <- switch(a$engine, clm = "prob", multinom = "probs", "response")
      from_table(as.data.frame(marginaleffects::predictions(fit$model, new_rows(a), vcov = fit$vcov, type = type)))
    } else fit$predictions()
  }
  if (wants("margins")) result$margins <- margins(a, fit)
  if (wants("contrasts")) result$contrasts <- contrasts(a, fit)
  result
}

arguments <- commandArgs(trailingOnly = TRUE)
for (stem in file.path(arguments[1], arguments[-1])) {
  a <- fromJSON(paste0(stem, ".json"))
  a$offset <- unlist(a$offset)
  a$rows <- read.csv(paste0(stem, ".csv"), stringsAsFactors = TRUE)
  result <- tryCatch(suppressMessages(suppressWarnings(analyse(a))), error = function(e) list(error = conditionMessage(e)))
  write_json(result, paste0(stem, ".r.json"), auto_unbox = TRUE, digits = I(17), na = "null")
}
