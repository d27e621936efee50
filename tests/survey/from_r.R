# Writes sample.csv, a simulated two-stage sample, and from_r.json, what R's survey package makes of it and of
# NHANES. Run it in this folder.
suppressMessages({library(survey); library(jsonlite)})
options(survey.lonely.psu = "adjust", survey.replicates.mse = TRUE)
set.seed(16)

# Seven strata of two schools, each with four classes of four pupils. School and class codes repeat.
d <- expand.grid(pupil = 1:4, class = 1:4, school = 1:2, region = 1:7)
n <- nrow(d)
id <- 2 * (d$region - 1) + d$school
shared <- rnorm(14, sd = 0.5)[id]
d$schools <- c(4, 5, 8, 3, 10, 6, 2)[d$region]
d$classes <- sample(4:9, 14, TRUE)[id]
d$pupils <- sample(4:30, 56, TRUE)[4 * (id - 1) + d$class]
d$frame <- 40 * d$schools
d$share <- 2 / d$schools
d$w <- round(d$schools / 2 * d$classes / 4 * runif(n, 2, 6))
d$x <- round(rnorm(n) + shared, 2)
d$g <- sample(c("a", "b", "c"), n, TRUE)
eta <- 0.6 * d$x + 0.5 * (d$g == "b") + shared
d$y <- rbinom(n, 1, plogis(eta - 0.3))
d$count <- rnbinom(n, mu = exp(0.4 + eta / 2), size = 2)
d$score <- round(eta + rnorm(n), 2)
d$grade <- as.integer(cut(eta + rlogis(n), c(-Inf, -0.5, 1, Inf)))
d$y[c(5, 40, 41, 150)] <- NA
d$lonely <- ifelse(d$region == 1 & d$school == 2, 8, d$region)

design <- function(...) svydesign(weights = ~w, data = d, nest = TRUE, ...)
main <- design(ids = ~school, strata = ~region)
whole <- function(type, ...) round(weights(as.svrepdesign(main, type, ...), "analysis"), 4)
rows <- (seq_len(n) - 1) %% 7 + 2
signs <- 2 * hadamard(7) - 1
replicates <- list(
  jkn = whole("JKn"), brr = whole("BRR"), fay = whole("Fay", fay.rho = 0.3), boot = whole("subbootstrap", replicates = 16),
  jk = round(d$w * outer(id, 1:14, "!=") * 14 / 13, 4),
  sdr = round(d$w * (1 + (signs[rows, ] - signs[rows %% 8 + 1, ]) / sqrt(8)), 4)
)
columns <- lapply(names(replicates), function(name) {
  setNames(as.data.frame(replicates[[name]]), paste0(name, "_", seq_len(ncol(replicates[[name]]))))
})
write.csv(do.call(cbind, c(list(d), columns)), "sample.csv", row.names = FALSE, quote = FALSE, na = "")

replicated <- function(name, type, ...) {
  suppressWarnings(svrepdesign(data = d, weights = ~w, repweights = replicates[[name]], type = type, combined.weights = TRUE, ...))
}
designs <- list(
  clusters = main,
  weights = design(ids = ~1),
  strata = design(ids = ~1, strata = ~region, fpc = ~frame),
  fraction = design(ids = ~school, strata = ~region, fpc = ~share),
  two_stages = design(ids = ~school + class, strata = ~region, fpc = ~schools + classes),
  three_stages = design(ids = ~school + class + pupil, strata = ~region, fpc = ~schools + classes + pupils),
  lonely = design(ids = ~school, strata = ~lonely),
  jk = replicated("jk", "JK1", scale = 13 / 14),
  jkn = replicated("jkn", "JKn", scale = 1, rscales = rep(0.5, 14)),
  brr = replicated("brr", "BRR"),
  fay = replicated("fay", "Fay", rho = 0.3),
  boot = replicated("boot", "bootstrap"),
  sdr = replicated("sdr", "successive-difference")
)

exact <- glm.control(epsilon = 1e-14, maxit = 100)
glm_of <- function(formula, design, family = quasibinomial()) {
  if (inherits(design, "svyrep.design")) {
    return(withReplicates(design, function(v, data) {
      coef(do.call(glm, list(formula, family, data, weights = v / mean(v), control = exact)))
    }))
  }
  eval(bquote(svyglm(.(formula), design, family = family, control = exact)))
}
figures <- function(fit) list(estimate = unname(coef(fit)), std_error = unname(SE(fit)))
with_df <- function(design) c(figures(glm_of(y ~ x + g, design)), df = degf(subset(design, !is.na(y))))
out <- list(
  designs = lapply(designs, with_df),
  domains = lapply(designs, function(design) with_df(subset(design, x > -0.3 & !(region == 3 & school == 1))))
)

# Pseudo-likelihood by a general optimiser, with numerical scores, for the families that svyglm lacks.
linearised <- function(loglik, start) {
  total <- function(b) -sum(d$w * loglik(b)) / mean(d$w)
  scores <- function(b) sapply(seq_along(b), function(j) {
    step <- 1e-5 * (seq_along(b) == j)
    d$w / mean(d$w) * (loglik(b + step) - loglik(b - step)) / 2e-5
  })
  gradient <- function(b) -colSums(scores(b))
  b <- optim(start, total, gradient, method = "BFGS", control = list(reltol = 1e-15, maxit = 1000))$par
  bread <- solve(optimHess(b, total, gradient, control = list(ndeps = rep(1e-4, length(b)))))
  list(estimate = b, std_error = sqrt(diag(svyrecvar(scores(b) %*% bread, main$cluster, main$strata, main$fpc))))
}
ordinal <- svyolr(factor(grade) ~ x + g, main, control = list(reltol = 1e-15))
out$families <- list(
  probit = figures(glm_of(y ~ x + g, main, quasibinomial("probit"))),
  poisson = figures(glm_of(count ~ x + g, main, quasipoisson())),
  gaussian = figures(glm_of(score ~ x + g, main, gaussian())),
  gaussian_jk = figures(glm_of(score ~ x + g, designs$jk, gaussian())),
  ordinal = figures(ordinal),
  negbin = linearised(function(b) dnbinom(d$count, mu = exp(b[1] + b[2] * d$x), size = exp(b[3]), log = TRUE), c(0, 0, 0)),
  multinomial = linearised(function(b) {
    eta <- cbind(0, b[1] + b[2] * d$x, b[3] + b[4] * d$x)
    eta[cbind(1:n, d$grade)] - log(rowSums(exp(eta)))
  }, rep(0, 4))
)

# Adjusted means of g. Each row's influence is its own departure from the mean, plus its pull on the coefficients.
complete <- d[!is.na(d$y), ]
coefficients_with <- function(weights) {
  coef(glm(y ~ x + g, quasibinomial(), cbind(complete, v = weights / mean(weights)), weights = v, control = exact))
}
adjusted <- function(weights, b = coefficients_with(weights)) {
  means <- sapply(list(c(0, 0), c(1, 0), c(0, 1)), function(g) {
    weighted.mean(plogis(b[1] + b[2] * complete$x + sum(b[3:4] * g)), weights)
  })
  slopes <- b[2] * dlogis(model.matrix(~x + g, complete) %*% b)
  by_g <- sapply(c("a", "b", "c"), function(g) weighted.mean(slopes, weights * (complete$g == g)))
  unname(c(means, means[2:3] - means[1], means[2:3] / means[1], weighted.mean(slopes, weights), by_g))
}
# The derivative in each weight is the influence, with no formula at all (Graubard and Korn, 1999).
influence <- matrix(0, n, 11)
influence[!is.na(d$y), ] <- t(sapply(seq_len(nrow(complete)), function(i) {
  step <- 1e-3 * complete$w * (seq_len(nrow(complete)) == i)
  (adjusted(complete$w + step) - adjusted(complete$w - step)) / 2e-3
}))
out$margins <- lapply(designs[c("clusters", "strata", "three_stages")], function(design) {
  list(estimate = adjusted(complete$w), std_error = sqrt(diag(svyrecvar(influence, design$cluster, design$strata, design$fpc))))
})
# The delta method, along each replicate's change in the weights and the coefficients.
full <- coefficients_with(complete$w)
deviations <- apply(replicates$jk[!is.na(d$y), ], 2, function(weights) {
  moved <- function(step) adjusted(complete$w + step * (weights - complete$w), full + step * (coefficients_with(weights) - full))
  (moved(1e-4) - moved(-1e-4)) / 2e-4
})
out$margins$jk <- list(estimate = adjusted(complete$w), std_error = sqrt(13 / 14 * rowSums(deviations^2)))

rao_scott <- function(test) list(statistic = unname(test$statistic), df = unname(test$parameter), p_value = unname(test$p.value))
out$tables <- lapply(designs[c("two_stages", "jk", "fay")], function(design) {
  shares <- svyby(~factor(grade), ~g, design, svymean)
  list(test = rao_scott(svychisq(~g + grade, design)), estimate = unname(coef(shares)), std_error = unname(unlist(SE(shares))))
})

data(nhanes)
nhanes <- subset(svydesign(ids = ~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE, data = nhanes), !is.na(HI_CHOL))
fit <- glm_of(HI_CHOL ~ factor(race) + agecat + factor(RIAGENDR), nhanes)
predicted <- predict(fit, data.frame(race = 2, agecat = "(39,59]", RIAGENDR = 2), type = "response")
mean <- svymean(~HI_CHOL, nhanes, deff = "replace")
out$nhanes <- c(figures(fit), list(
  chi_squared = sapply(c("factor(race)", "agecat"), function(term) regTermTest(fit, term, df = Inf)$chisq, USE.NAMES = FALSE),
  predicted = c(coef(predicted), SE(predicted)),
  design_effect = as.numeric(deff(mean)),
  population = sum(weights(nhanes)),
  table = rao_scott(svychisq(~race + HI_CHOL, nhanes)),
  odds_ratios = figures(glm_of(HI_CHOL ~ factor(race), nhanes)),
  risk_ratios = figures(glm_of(HI_CHOL ~ factor(race), nhanes, quasipoisson())),
  share = as.numeric(confint(svyciprop(~HI_CHOL, subset(nhanes, race == 2), method = "xlogit", df = 16)))
))
writeLines(toJSON(out, digits = 10, auto_unbox = TRUE), "from_r.json")
