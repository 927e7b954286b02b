"""Select among nested linear, Poisson, Cox and ARMA models by their bias and variance."""

import statsmodels.api as sm
from sklearn.datasets import load_diabetes

from skvar import NestedVarianceAnalyzer

print("Hierarchical regression of diabetes progression on blocks of predictors\n")
X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
blocks = {
    "controls": ["age", "sex"],
    "examination": ["bmi", "bp"],
    "blood lipids": ["s1", "s2", "s3", "s4", "s5"],
    "blood sugar": "s6",
}
analyzer = NestedVarianceAnalyzer(terms=blocks, keep=["controls"]).fit(X, y)
results = analyzer.results_.set_index("term")
results["r2_change"] = results["r2"].diff()
print(results[["r2", "r2_change", "statistic", "df", "p_value"]][1:].round(3), "\n")
print(analyzer.models_[analyzer.best_index_].table().round(3))

print("\nPoisson regression of physician visits on the coinsurance rate\n")
insurance_data = sm.datasets.randhie.load_pandas().data
formula = "bs(disea, df=4) + physlm + lncoins + idp + lncoins:physlm"
analyzer = NestedVarianceAnalyzer("poisson", terms=formula)
print(analyzer.fit(insurance_data, insurance_data["mdvis"]).summary())

print("\nCox regression of survival after a heart transplant on age\n")
transplants = sm.datasets.heart.load_pandas().data
# In this table, `censors` is 1 where the death was observed.
analyzer = NestedVarianceAnalyzer("cox", terms="age + I(center(age) ** 2)", keep=["age"])
print(analyzer.fit(transplants, transplants[["survival", "censors"]]).summary())
survival = analyzer.predict_survival(transplants[:2].assign(age=[35, 55]), times=[365])
print("\nOne-year survival probability at ages 35 and 55:", survival.ravel().round(2))

print("\nARMA order selection for the annual flow of the Nile\n")
analyzer = NestedVarianceAnalyzer("arma").fit(sm.datasets.nile.load_pandas().data["volume"])
print(analyzer.summary())
lower, upper = analyzer.forecast_band(1)
forecast = analyzer.forecast(1)[0]
print(f"\nOne-year forecast: {forecast:.0f} (95% interval {lower[0]:.0f} to {upper[0]:.0f})")
