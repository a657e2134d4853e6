"""What TorchMetrics does. tests/models/test_torchmetrics.py holds this against the real thing."""

from leaklint.models import words
from leaklint.models.training import Model

MODEL = Model(
    resets=words("reset"),
)

#: Where the metrics are defined. Lightning had them before they became a package.
PACKAGES = ("torchmetrics.", "pytorch_lightning.metrics.")
_TASKS = ("", "Binary", "Multiclass", "Multilabel")
#: Metrics that keep every prediction, unless they are given `thresholds` to count by.
CURVES = frozenset(
    task + name
    for task in _TASKS
    for name in words("""AUROC AveragePrecision EER LogAUC PrecisionAtFixedRecall PrecisionRecallCurve
        ROC RecallAtFixedPrecision SensitivityAtSpecificity SpecificityAtSensitivity""")
)
BINNING = "thresholds"
#: Metrics whose state is a list that gains the inputs, or their features, at each update. Those
#: that keep one number for each sample are left out.
LIST_STATES = CURVES | words(
    """AdjustedMutualInfoScore AdjustedRandScore BERTScore BinaryCalibrationError CalibrationError
    CalinskiHarabaszScore CatMetric CompleteIntersectionOverUnion CompletenessScore CosineSimilarity
    DaviesBouldinScore DistanceIntersectionOverUnion DunnIndex
    ErrorRelativeGlobalDimensionlessSynthesis FleissKappa FowlkesMallowsIndex
    GeneralizedIntersectionOverUnion HomogeneityScore InceptionScore InfoLM IntersectionOverUnion
    KendallRankCorrCoef KernelInceptionDistance MeanAveragePrecision
    MemorizationInformedFrechetInceptionDistance MulticlassCalibrationError MutualInfoScore
    NormalizedMutualInfoScore QualityWithNoReference RandScore RelativeAverageSpectralError
    RetrievalAUROC RetrievalFallOut RetrievalHitRate RetrievalMAP RetrievalMRR RetrievalNormalizedDCG
    RetrievalPrecision RetrievalPrecisionRecallCurve RetrievalRPrecision RetrievalRecall
    RetrievalRecallAtFixedPrecision SpatialDistortionIndex SpearmanCorrCoef SpectralDistortionIndex
    VMeasureScore"""
)
#: Classes that update the metrics which they are given, and reset them when they are reset.
GROUPS = words("BootStrapper ClasswiseWrapper MetricCollection MultioutputWrapper MultitaskWrapper")
#: What declares a state. `reset` restores these, and leaves a metric's children as they are.
ADD_STATE = "add_state"
#: Methods that add to the state, as calling the metric does.
UPDATERS = words("forward update")
#: Methods that read the state.
READERS = words("compute plot")
COPIERS = words("clone")
#: Methods in which Lightning has a module build its metrics, once.
SETUP_METHODS = words("configure_model setup")
#: Steps that Lightning runs over the data once, so that all that they gather is wanted.
SINGLE_PASS_STEPS = words("on_predict_batch_end on_test_batch_end predict_step test_step")
