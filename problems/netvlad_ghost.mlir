// KernelBench level 3, problem 46: NetVLAD with ghost clusters, in training mode.
kix.problem @netvlad_ghost version 1
    axes(batch_size = 2048, num_features = 100, feature_size = 512, num_clusters = 32,
         ghost_clusters = 16) {
  %x = kix.input f32[batch_size, num_features, feature_size] uniform(0, 1)
  %clusters = kix.parameter "clusters" f32[feature_size, num_clusters + ghost_clusters]
      normal(0, 1 / sqrt(feature_size))
  %centres = kix.parameter "clusters2" f32[1, feature_size, num_clusters]
      normal(0, 1 / sqrt(feature_size))
  %scale = kix.parameter "batch_norm.weight" f32[num_clusters + ghost_clusters] constant(1)
  %shift = kix.parameter "batch_norm.bias" f32[num_clusters + ghost_clusters] constant(0)
  %mean = kix.state "batch_norm.running_mean" f32[num_clusters + ghost_clusters] constant(0)
  %var = kix.state "batch_norm.running_var" f32[num_clusters + ghost_clusters] constant(1)
  %batches = kix.state "batch_norm.num_batches_tracked" i64[] constant(0)

  // Each feature is assigned softly to the clusters, and what goes to the ghosts is dropped.
  %rows = kix.reshape(%x, shape = [batch_size * num_features, feature_size])
  %logits = kix.matmul(%rows, %clusters)
  %next_batches = kix.elementwise add(%batches, 1)
  %normed, %next_mean, %next_var = kix.batch_norm(%logits, %scale, %shift, %mean, %var)
  %shares = kix.softmax(%normed, axis = 1)
  %real = kix.slice(%shares, axis = 1, end = num_clusters)
  %assignment = kix.reshape(%real, shape = [batch_size, num_features, num_clusters])

  // The weighted sum of the features' distances from each centre.
  %mass = kix.reduction sum(%assignment, axes = 1, keepdim = true)
  %offset = kix.elementwise mul(%mass, %centres)
  %by_cluster = kix.permute(%assignment, order = [0, 2, 1])
  %weighted = kix.matmul(%by_cluster, %x)
  %by_feature = kix.permute(%weighted, order = [0, 2, 1])
  %residual = kix.elementwise sub(%by_feature, %offset)

  // F.normalize for each cluster, and then for each sample.
  %cluster_norm = kix.reduction norm(%residual, axes = 1, keepdim = true)
  %cluster_divisor = kix.elementwise maximum(%cluster_norm, 1e-12)
  %unit = kix.elementwise div(%residual, %cluster_divisor)
  %flat = kix.reshape(%unit, shape = [batch_size, feature_size * num_clusters])
  %norm = kix.reduction norm(%flat, axes = 1, keepdim = true)
  %divisor = kix.elementwise maximum(%norm, 1e-12)
  %y = kix.elementwise div(%flat, %divisor)

  kix.update %mean to %next_mean
  kix.update %var to %next_var
  kix.update %batches to %next_batches
  kix.output %y
}
