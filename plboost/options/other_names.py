"""What other libraries call our objectives, which we accept, and our options, which we answer with our names."""


def by_their_names(**theirs: str) -> dict[str, str]:
    """From each of our names with a list of theirs, to each of theirs with ours."""
    return {name: ours for ours, names in theirs.items() for name in names.split()}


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
OUR_NAMES = by_their_names(
    features="feature_name feature_names",
    categorical="categorical_feature categorical_features cat_features enable_categorical "
    "cat_feature categorical_column",
    text="text_features",
    weight="sample_weight weights weight_column",
    offset="base_margin init_score baseline",
    group="qid group_id group_column",
    class_weight="scale_pos_weight is_unbalance class_weights auto_class_weights unbalance",
    quantiles="quantile quantile_alpha",
    aft_distribution="aft_loss_distribution",
    aft_scale="aft_loss_distribution_scale",
    init_model="xgb_model warm_start",
    checkpoint="snapshot_file",
    subsample="bagging_fraction sub_row bagging",
    sampling_method="data_sample_strategy bootstrap_type",
    colsample_bytree="feature_fraction sub_feature",
    colsample_bylevel="rsm",
    colsample_bynode="feature_fraction_bynode max_features",
    split_noise="extra_trees random_strength",
    label_penalty="cat_smooth cat_l2",
    monotone_constraints="monotonic_cst monotone_constraint mc",
    interaction_constraints="interaction_cst",
    objective="obj fobj loss loss_function application objective_type app",
    n_estimators="num_boost_round num_round num_rounds num_iterations num_trees iterations max_iter n_rounds "
    "num_iteration num_tree n_iter nrounds",
    learning_rate="eta shrinkage_rate",
    metric="eval_metric metrics scoring feval metric_types",
    early_stopping_rounds="early_stopping_round early_stopping n_iter_no_change od_wait",
    seed="random_state random_seed",
    valid="eval_set evals valid_sets validation_fraction",
    max_bin="max_bins border_count",
    max_depth="depth",
    max_leaves="num_leaves max_leaf_nodes num_leaf max_leaf",
    min_child_weight="min_sum_hessian_in_leaf min_hessian min_sum_hessian",
    min_child_samples="min_data_in_leaf min_samples_leaf min_data min_data_per_leaf",
    min_split_loss="gamma min_split_gain min_gain_to_split",
    reg_lambda="lambda lambda_l2 l2_leaf_reg l2_regularization",
    reg_alpha="alpha lambda_l1 l1_regularization",
    device="device_type task_type gpu_id",
    n_threads="n_jobs nthread num_threads thread_count nthreads num_thread",
    max_cached_hist_node="histogram_pool_size",
    progress="verbose verbosity verbose_eval silent logging_level",
    max_delta_step="max_tree_output max_leaf_output",
    boosting="boosting boosting_type boost booster",  # no option of ours, but "goss" sets some
)
# Known to be theirs, and so no typo of ours.
WITHOUT_EQUIVALENT = (  # noqa: SIM905
    "num_class num_classes classes_count bagging_freq subsample_freq bagging_seed feature_fraction_seed "
    "top_rate other_rate min_data_in_bin min_data_per_group subsample_for_bin max_bin_by_feature "
    "max_cat_to_onehot max_cat_threshold one_hot_max_size force_col_wise force_row_wise deterministic "
    "boost_from_average base_score importance_type missing use_label_encoder validate_parameters predictor "
    "num_parallel_tree linear_tree linear_lambda path_smooth drop_rate rate_drop skip_drop ndcg_eval_at "
    "eval_at first_metric_only task feature_types feature_weights bagging_temperature od_type use_best_model "
    "allow_writing_files train_dir embedding_features "
).split()
