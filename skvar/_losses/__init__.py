"""The loss functions, one per module, shared by the trend filters and the nested-model analyzer."""

from .base import Loss, LossTerms, SmoothLoss, StandardizedTargets, compile_pointwise
from .binomial import BinomialLoss
from .gamma import GammaLoss, WhittleLoss
from .gamma_deviance import GammaDevianceLoss
from .huber import HuberLoss
from .negative_binomial import NegativeBinomialLoss
from .poisson import PoissonLoss
from .probit import ProbitLoss
from .quantile import QuantileLoss
from .squared import SquaredLoss
from .student_t import StudentLoss

__all__ = [
    "BinomialLoss",
    "GammaDevianceLoss",
    "GammaLoss",
    "HuberLoss",
    "Loss",
    "LossTerms",
    "NegativeBinomialLoss",
    "PoissonLoss",
    "ProbitLoss",
    "QuantileLoss",
    "SmoothLoss",
    "SquaredLoss",
    "StandardizedTargets",
    "StudentLoss",
    "WhittleLoss",
    "compile_pointwise",
]
