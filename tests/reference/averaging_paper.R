# Writes averaging_paper.json: MuMIn's p-values, and its averages of models of scaled predictors.
# Run from the project's root: Rscript tests/reference/averaging_paper.R
library(MuMIn)
options(na.action = "na.fail")
cars <- read.csv("tests/data/mtcars.csv")
scaled <- cars
for (name in c("wt", "hp", "qsec")) scaled[[name]] <- as.vector(scale(cars[[name]]))

tables <- function(data) {
  found <- summary(model.avg(dredge(lm(mpg ~ wt * hp + qsec, data), rank = "AICc")))
  lapply(list(full = found$coefmat.full, subset = found$coefmat.subset), function(table) {
    list(names = rownames(table), coef = unname(table[, "Estimate"]),
         se = unname(table[, "Std. Error"]), z = unname(table[, "z value"]),
         p = unname(table[, "Pr(>|z|)"]))
  })
}
jsonlite::write_json(list(raw = tables(cars), scaled = tables(scaled)),
                     "tests/reference/averaging_paper.json", digits = 12, pretty = TRUE)
