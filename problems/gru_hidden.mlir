// KernelBench level 3, problem 40: a stacked nn.GRU, of which each layer's last state is kept.
kix.problem @gru_hidden version 1
    axes(seq_len = 512, batch_size = 10, input_size = 128, hidden_size = 256, num_layers = 6) {
  %x = kix.input f32[seq_len, batch_size, input_size] uniform(0, 1)
  %h0 = kix.input f32[num_layers, batch_size, hidden_size] uniform(0, 1)
  %weights = kix.list layer in num_layers {
    %weight_ih = kix.parameter "gru.weight_ih_l{layer}"
        f32[3 * hidden_size, if(layer, hidden_size, input_size)]
        uniform(-1 / sqrt(hidden_size), 1 / sqrt(hidden_size))
    %weight_hh = kix.parameter "gru.weight_hh_l{layer}" f32[3 * hidden_size, hidden_size]
        uniform(-1 / sqrt(hidden_size), 1 / sqrt(hidden_size))
    %bias_ih = kix.parameter "gru.bias_ih_l{layer}" f32[3 * hidden_size]
        uniform(-1 / sqrt(hidden_size), 1 / sqrt(hidden_size))
    %bias_hh = kix.parameter "gru.bias_hh_l{layer}" f32[3 * hidden_size]
        uniform(-1 / sqrt(hidden_size), 1 / sqrt(hidden_size))
    kix.collect %weight_ih, %weight_hh, %bias_ih, %bias_hh
  }

  %sequence, %last = kix.rnn gru(%x, %h0, none, %weights)
  kix.output %last
}
