"""What other libraries call our objectives, which we accept, and our options, which we answer with our names."""

import difflib
from collections.abc import Collection

XGBOOST_OBJECTIVES = {
    "reg:squarederror": "squared_error",
    "reg:absoluteerror": "absolute_error",
    "reg:pseudohubererror": "huber",
    "reg:quantileerror": "quantile",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "binary:logistic": "binary",
    "multi:softprob": "multiclass",
    "multi:softmax": "multiclass",
    "rank:ndcg": "rank",
    "survival:cox": "cox",
    "survival:aft": "aft",
}
# What XGBoost, LightGBM, CatBoost and scikit-learn call our options.
_PEER_NAMES = {
    "features": "feature_name feature_names",
    "categorical": "categorical_feature categorical_features cat_features enable_categorical",
    "weight": "sample_weight weights weight_column",
    "offset": "base_margin init_score baseline",
    "group": "qid group_id group_column",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "quantiles": "quantile quantile_alpha",
    "aft_distribution": "aft_loss_distribution",
    "aft_scale": "aft_loss_distribution_scale",
    "init_model": "xgb_model warm_start",
    "checkpoint": "snapshot_file",
    "subsample": "bagging_fraction",
    "sampling_method": "data_sample_strategy bootstrap_type",
    "colsample_bytree": "feature_fraction",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "feature_fraction_bynode max_features",
    "split_noise": "extra_trees random_strength",
    "label_penalty": "cat_smooth cat_l2",
    "monotone_constraints": "monotonic_cst monotone_constraint",
    "interaction_constraints": "interaction_cst",
    "objective": "obj fobj loss loss_function application",
    "n_estimators": "num_boost_round num_round num_rounds num_iterations num_trees iterations max_iter n_rounds",
    "learning_rate": "eta shrinkage_rate",
    "metric": "eval_metric metrics scoring feval",
    "early_stopping_rounds": "early_stopping_round early_stopping n_iter_no_change od_wait",
    "seed": "random_state random_seed",
    "valid": "eval_set evals valid_sets validation_fraction",
    "max_bin": "max_bins border_count",
    "max_depth": "depth",
    "max_leaves": "num_leaves max_leaf_nodes",
    "min_child_weight": "min_sum_hessian_in_leaf min_hessian",
    "min_child_samples": "min_data_in_leaf min_samples_leaf min_data",
    "min_split_loss": "gamma min_split_gain min_gain_to_split",
    "reg_lambda": "lambda lambda_l2 l2_leaf_reg l2_regularization",
    "reg_alpha": "alpha lambda_l1",
    "device": "device_type task_type gpu_id",
    "n_threads": "n_jobs nthread num_threads thread_count",
    "max_cached_hist_node": "histogram_pool_size",
    "progress": "verbose verbosity verbose_eval silent",
}
_OURS = {theirs: ours for ours, names in _PEER_NAMES.items() for theirs in names.split()}


def suggestion(name: str, options: Collection[str]) -> str:
    close = difflib.get_close_matches(name, [*options, *_OURS], n=1, cutoff=0.8)
    if close:
        return f"Use `{_OURS.get(close[0], close[0])}`."
    return f"The options are {', '.join(options)}."
