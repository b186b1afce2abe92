// KernelBench level 3, problem 50: causal multi-head attention with ReLU in place of softmax.
kix.problem @relu_self_attention version 1
    axes(batch_size = 16, max_seqlen = 1024, n_embd = 768, n_head = 12) {
  %x = kix.input f32[batch_size, max_seqlen, n_embd] uniform(0, 1)
  %weight = kix.parameter "c_attn.weight" f32[3 * n_embd, n_embd]
      uniform(-1 / sqrt(n_embd), 1 / sqrt(n_embd))
  %bias = kix.parameter "c_attn.bias" f32[3 * n_embd] uniform(-1 / sqrt(n_embd), 1 / sqrt(n_embd))
  // The module has this layer and never calls it.
  %unused_weight = kix.parameter "c_proj.weight" f32[n_embd, n_embd]
      uniform(-1 / sqrt(n_embd), 1 / sqrt(n_embd))
  %unused_bias = kix.parameter "c_proj.bias" f32[n_embd]
      uniform(-1 / sqrt(n_embd), 1 / sqrt(n_embd))
  %ones = kix.fill(shape = [1, 1, max_seqlen, max_seqlen], value = 1)
  %lower = kix.triangle lower(%ones)
  %causal = kix.constant(%lower, key = "bias")

  %qkv = kix.linear(%x, %weight, %bias)
  %q_part = kix.slice(%qkv, axis = 2, end = n_embd)
  %k_part = kix.slice(%qkv, axis = 2, start = n_embd, end = 2 * n_embd)
  %v_part = kix.slice(%qkv, axis = 2, start = 2 * n_embd)
  %q_heads = kix.reshape(%q_part, shape = [batch_size, max_seqlen, n_head, n_embd / n_head])
  %k_heads = kix.reshape(%k_part, shape = [batch_size, max_seqlen, n_head, n_embd / n_head])
  %v_heads = kix.reshape(%v_part, shape = [batch_size, max_seqlen, n_head, n_embd / n_head])
  %q = kix.permute(%q_heads, order = [0, 2, 1, 3])
  %k_transposed = kix.permute(%k_heads, order = [0, 2, 3, 1])
  %v = kix.permute(%v_heads, order = [0, 2, 1, 3])

  %products = kix.matmul(%q, %k_transposed)
  %scores = kix.elementwise mul(%products, 1 / sqrt(n_embd / n_head))
  %future = kix.elementwise eq(%causal, 0)
  %masked = kix.elementwise where(%future, -inf, %scores)
  %attention = kix.elementwise relu(%masked)
  %heads = kix.matmul(%attention, %v)

  %by_position = kix.permute(%heads, order = [0, 2, 1, 3])
  %y = kix.reshape(%by_position, shape = [batch_size, max_seqlen, n_embd])
  kix.output %y
}
