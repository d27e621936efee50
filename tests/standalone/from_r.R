# Writes the figures that these tests expect. From the project's root:
#   Rscript tests/standalone/from_r.R
# It needs the packages car and jsonlite.
birthwt <- read.csv("examples/birthwt.csv")
z <- qnorm(0.975)
tight <- glm.control(epsilon = 1e-13, maxit = 200)
out <- list()

tests <- function(counts) {
  fit <- glm(Freq ~ Var1 + Var2, poisson, as.data.frame(as.table(unname(counts))), control = tight)
  pearson <- suppressWarnings(chisq.test(counts, correct = FALSE))
  list(
    counts = unclass(unname(counts)), statistic = c(pearson$statistic, deviance(fit)),
    p_value = c(pearson$p.value, pchisq(deviance(fit), df.residual(fit), lower.tail = FALSE),
                fisher.test(counts, workspace = 2e7)$p.value),
    cramers_v = sqrt(pearson$statistic / sum(counts) / (min(dim(counts)) - 1))
  )
}
set.seed(1)
out$tables <- lapply(list(
  table(birthwt$smoke, birthwt$low), table(birthwt$ptl, birthwt$low), table(birthwt$race, birthwt$ftv),
  matrix(c(3, 1, 1, 3), 2), matrix(c(10, 0, 0, 10), 2), matrix(c(500123, 499001, 498222, 500999), 2),
  matrix(c(213, 221, 200, 305, 12, 29), 2), matrix(c(1, 2, 1, 0, 3, 3, 6, 1, 10, 10, 14, 9, 6, 7, 12, 11), 4),
  matrix(2, 3, 3), diag(4, 4), matrix(rpois(24, 4) + 1, 2), matrix(rpois(25, 1.5), 5)
), tests)
large <- matrix(c(44, 30, 26, 31, 38, 35, 25, 32, 39), 3) * 2
out$large <- list(counts = large, p_value = fisher.test(large, workspace = 2e8)$p.value)

wald <- function(link) {
  rows <- coef(summary(glm(low ~ factor(race), binomial(link), birthwt, control = tight)))[-1, ]
  list(estimate = exp(rows[, 1]), std_error = exp(rows[, 1]) * rows[, 2], statistic = rows[, 3],
       p_value = rows[, 4], conf_low = exp(rows[, 1] - z * rows[, 2]), conf_high = exp(rows[, 1] + z * rows[, 2]))
}
out$race <- list(odds_ratios = wald("logit"), risk_ratios = wald("log"))
counts <- table(birthwt$ptl, birthwt$low)
out$wilson <- t(apply(counts, 1, function(row) {
  suppressWarnings(prop.test(row[2], sum(row), correct = FALSE, conf.level = 0.9))$conf.int
}))

# A score bound by brute force: maximise the likelihood at each ratio, until Pearson's statistic is z^2.
score <- function(cells, measure, side) {
  events <- cells[c(1, 3)]
  sizes <- events + cells[c(2, 4)]
  ends <- if (measure == "odds") events / (sizes - events) else events / sizes
  estimate <- log(ends[1] / ends[2])
  if (estimate == side * Inf) return(if (side < 0) 0 else "inf")
  excess <- function(shift) {
    risks <- function(x) if (measure == "odds") plogis(x + c(shift, 0)) else exp(x + c(shift, 0))
    top <- if (measure == "odds") 30 else min(0, -shift)
    p <- risks(optimize(function(x) -sum(dbinom(events, sizes, risks(x), log = TRUE)), c(-30, top), tol = 1e-12)$minimum)
    sum((events - sizes * p)^2 / (sizes * p * (1 - p))) - z^2
  }
  exp(uniroot(excess, sort(c(max(-10, min(10, estimate)), side * 12)), tol = 1e-11)$root)
}
out$empty <- lapply(list(c(0, 12, 5, 9), c(7, 0, 4, 11), c(6, 3, 0, 20), c(4, 5, 8, 0), c(0, 9, 6, 0)), function(cells) {
  list(cells = cells, p_value = suppressWarnings(chisq.test(matrix(cells, 2), correct = FALSE))$p.value,
       odds_ratios = lapply(c(-1, 1), score, cells = cells, measure = "odds"),
       risk_ratios = lapply(c(-1, 1), score, cells = cells, measure = "risk"))
})

pooled <- function(...) {
  test <- mantelhaen.test(..., correct = FALSE)
  list(test = c(test$statistic, test$parameter, test$p.value), odds_ratio = c(test$estimate, test$conf.int))
}
out$by_race <- with(birthwt, pooled(smoke, low, race))
out$by_race_and_ui <- with(birthwt, pooled(smoke, low, paste(race, ui)))
out$general <- with(birthwt, pooled(race, lwt_group, smoke))
out$matched <- with(infert[infert$stratum != 74, ], pooled(spontaneous > 0, case, stratum))
out$infert <- with(infert[infert$stratum != 74, ], list(exposed = spontaneous > 0, case = case, set = stratum))

growth <- function(formula, start, data, times) {
  fit <- nls(formula, data, start, control = nls.control(tol = 1e-7, maxiter = 200))
  at <- function(time) {
    curve <- do.call(substitute, list(formula[[3]], list(t = time)))
    unlist(car::deltaMethod(coef(fit), deparse1(curve), vcov(fit))[1:2])
  }
  list(t = data$t, y = data$y, table = unname(coef(summary(fit))), sigma = sigma(fit), aic = AIC(fit),
       quantile = qt(0.975, df.residual(fit)), times = times, predicted = unname(t(sapply(times, at))))
}
uspop <- setNames(read.csv("examples/uspop.csv"), c("t", "y"))
orange <- with(Orange[Orange$Tree == 1, ], data.frame(t = age, y = circumference))
logistic <- y ~ K / (1 + exp(-(t - m) / s))
out$growth <- list(
  uspop = growth(logistic, list(K = 440, m = 1976, s = 46), uspop, c(1850, 2050)),
  orange = growth(logistic, list(K = 154, m = 627, s = 362), orange, c(500, 2000)),
  exponential = growth(y ~ a * exp(r * (t - 1790)), list(a = 15, r = 0.014), uspop, c(1850, 2050))
)

lines <- sapply(out, jsonlite::toJSON, digits = I(12), auto_unbox = TRUE)
writeLines(c("{", paste0('"', names(out), '": ', lines, collapse = ",\n"), "}"), "tests/standalone/from_r.json")
