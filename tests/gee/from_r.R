# Writes the figures that the tests of GEE expect. From the project's root:
#   Rscript tests/gee/from_r.R
# It needs the packages clubSandwich, geepack and jsonlite.
library(geepack)
whole <- read.csv("examples/respiratory.csv")
# Uneven clusters with gaps in time. The tests take the same rows, and make up the same outcomes.
whole$count <- (whole$age * whole$month) %% 3 + 2 * whole$status + whole$subject %% 4
whole$score <- whole$count + sin(whole$subject * whole$month)
whole$misses <- 1 + (whole$subject + whole$month) %% 3
whole$exposure <- 1 + whole$month / 4
gappy <- whole[(whole$subject * 7 + whole$month^2 * 3 + whole$age * whole$month) %% 5 != 0, ]

terms <- "treatment + age + month"
models <- list(
  logit = list(paste("status ~", terms), binomial()),
  probit = list(paste("status ~", terms), binomial("probit")),
  cloglog = list(paste("status ~", terms), binomial("cloglog")),
  log = list(paste("status ~", terms), binomial("log")),
  identity = list(paste("status ~", terms), binomial("identity")),
  poisson = list(paste("count ~", terms, "+ offset(log(exposure))"), poisson()),
  gaussian = list(paste("score ~", terms), gaussian())
)
tight <- geese.control(epsilon = 1e-11, maxit = 200)
out <- list()
for (rows in c("whole", "gappy")) for (name in names(models)) for (kind in c("exchangeable", "ar1", "unstructured")) {
  d <- get(rows)
  formula <- as.formula(models[[name]][[1]])
  family <- models[[name]][[2]]
  # With the log and identity links, R's own first guess leads to risks outside 0 to 1.
  if (name %in% c("log", "identity")) family$initialize <- expression(n <- rep(1, nobs), mustart <- rep(mean(y), nobs))
  fit <- if (kind == "unstructured" && rows == "gappy") {
    # Each pair of rows is told which of the six correlations is its own.
    pairs <- do.call(rbind, lapply(split(d$month, d$subject), function(m) if (length(m) > 1) t(combn(m, 2))))
    zcor <- model.matrix(~ 0 + factor(10 * pairs[, 1] + pairs[, 2]))
    geeglm(formula, family, d, id = subject, corstr = "userdefined", zcor = zcor, control = tight)
  } else {
    geeglm(formula, family, d, id = subject, waves = month, corstr = kind, control = tight)
  }
  figures <- list(
    estimate = unname(coef(fit)), std_error = unname(sqrt(diag(vcov(fit)))),
    alpha = I(unname(fit$geese$alpha)), dispersion = unname(fit$geese$gamma)
  )
  if (name == "logit" && kind == "exchangeable") {
    figures$qic <- unname(QIC(fit)["QIC"])
    figures$month <- anova(fit)["month", "X2"]
  }
  if (name == "gaussian" && kind == "exchangeable") {
    # CR2 of least squares on the whitened clusters.
    correlations <- outer(d$subject, d$subject, "==") * unname(fit$geese$alpha)
    diag(correlations) <- 1
    root <- solve(t(chol(correlations)))
    whitened <- lm(root %*% d$score ~ 0 + I(root %*% model.matrix(formula, d)))
    reduced <- clubSandwich::coef_test(whitened, vcov = "CR2", cluster = d$subject)
    figures$reduced <- list(std_error = reduced$SE, df = reduced$df_Satt)
  }
  out[[paste(rows, name, kind)]] <- figures
}
jsonlite::write_json(out, "tests/gee/from_r.json", digits = 10, auto_unbox = TRUE)
