// Recurrent layers of every kind, at axes that the tests change.
kix.problem @gru_sequence version 1
    axes(steps = 5, batch = 3, inputs = 20, units = 40, layers = 3) {
  %x = kix.input f32[steps, batch, inputs] uniform(-1, 1)
  %h = kix.input f32[layers, batch, units] uniform(-1, 1)
  %weights = kix.list layer in layers {
    %wi = kix.parameter "wi{layer}" f32[3 * units, if(layer, units, inputs)] uniform(-0.1, 0.1)
    %wh = kix.parameter "wh{layer}" f32[3 * units, units] uniform(-0.1, 0.1)
    %bi = kix.parameter "bi{layer}" f32[3 * units] uniform(-0.1, 0.1)
    %bh = kix.parameter "bh{layer}" f32[3 * units] uniform(-0.1, 0.1)
    kix.collect %wi, %wh, %bi, %bh
  }
  %y, %hn = kix.rnn gru(%x, %h, none, %weights)
  kix.output %y, %hn
}

kix.problem @lstm_states version 1
    axes(steps = 5, batch = 3, inputs = 20, units = 40, layers = 3) {
  %x = kix.input f32[batch, steps, inputs] uniform(-1, 1)
  %h = kix.input f32[layers, batch, units] uniform(-1, 1)
  %c = kix.input f32[layers, batch, units] uniform(-1, 1)
  %weights = kix.list layer in layers {
    %wi = kix.parameter "wi{layer}" f32[4 * units, if(layer, units, inputs)] uniform(-0.1, 0.1)
    %wh = kix.parameter "wh{layer}" f32[4 * units, units] uniform(-0.1, 0.1)
    %bi = kix.parameter "bi{layer}" f32[4 * units] uniform(-0.1, 0.1)
    %bh = kix.parameter "bh{layer}" f32[4 * units] uniform(-0.1, 0.1)
    kix.collect %wi, %wh, %bi, %bh
  }
  %y, %hn, %cn = kix.rnn lstm(%x, %h, %c, %weights, batch_first = true)
  kix.output %hn, %cn
}

kix.problem @both_directions version 1
    axes(steps = 5, batch = 3, inputs = 20, units = 40, layers = 2) {
  %x = kix.input f32[steps, batch, inputs] uniform(-1, 1)
  %h = kix.input f32[2 * layers, batch, units] uniform(-1, 1)
  %weights = kix.list run in 2 * layers {
    %wi = kix.parameter "wi{run}" f32[units, if(floor(run / 2), 2 * units, inputs)] uniform(-0.1, 0.1)
    %wh = kix.parameter "wh{run}" f32[units, units] uniform(-0.1, 0.1)
    %bi = kix.parameter "bi{run}" f32[units] uniform(-0.1, 0.1)
    %bh = kix.parameter "bh{run}" f32[units] uniform(-0.1, 0.1)
    kix.collect %wi, %wh, %bi, %bh
  }
  %y, %hn = kix.rnn tanh(%x, %h, none, %weights, bidirectional = true)
  kix.output %y, %hn
}

kix.problem @unbounded version 1 axes(steps = 5, batch = 3, inputs = 20, units = 40, layers = 2) {
  %x = kix.input f32[steps, batch, inputs] uniform(-1e10, 1e10)
  %h = kix.input f32[layers, batch, units] uniform(-1, 1)
  %weights = kix.list layer in layers {
    %wi = kix.parameter "wi{layer}" f32[units, if(layer, units, inputs)] uniform(-0.1, 0.1)
    %wh = kix.parameter "wh{layer}" f32[units, units] uniform(-0.1, 0.1)
    %bi = kix.parameter "bi{layer}" f32[units] uniform(-0.1, 0.1)
    %bh = kix.parameter "bh{layer}" f32[units] uniform(-0.1, 0.1)
    kix.collect %wi, %wh, %bi, %bh
  }
  %y, %hn = kix.rnn relu(%x, %h, none, %weights)
  kix.output %y
}

kix.problem @tiny_without_bias version 1 {
  %x = kix.input f32[4, 3, 20] uniform(-1e-10, 1e-10)
  %h = kix.input f32[1, 3, 24] uniform(-1e-10, 1e-10)
  %wi = kix.parameter "wi" f32[72, 20] uniform(-0.2, 0.2)
  %wh = kix.parameter "wh" f32[72, 24] uniform(-0.2, 0.2)
  %y, %hn = kix.rnn gru(%x, %h, none, %wi, %wh, bias = false)
  kix.output %y
}

// Operands far outside the range of f16, whose products are of ordinary size.
kix.problem @scaled_apart version 1 {
  %x = kix.input f32[4, 3, 20] uniform(-1e10, 1e10)
  %h = kix.input f32[1, 3, 24] uniform(-1e6, 1e6)
  %wi = kix.parameter "wi" f32[72, 20] uniform(-2e-11, 2e-11)
  %wh = kix.parameter "wh" f32[72, 24] uniform(-2e-7, 2e-7)
  %bi = kix.parameter "bi" f32[72] uniform(-0.1, 0.1)
  %bh = kix.parameter "bh" f32[72] uniform(-0.1, 0.1)
  %y, %hn = kix.rnn gru(%x, %h, none, %wi, %wh, %bi, %bh)
  kix.output %y
}

// The second starts from the first's last state, so they cannot run at once.
kix.problem @encoder_decoder version 1 {
  %x = kix.input f32[4, 3, 24] uniform(-1, 1)
  %h = kix.input f32[1, 3, 24] uniform(-1, 1)
  %wi = kix.parameter "wi" f32[72, 24] uniform(-0.2, 0.2)
  %wh = kix.parameter "wh" f32[72, 24] uniform(-0.2, 0.2)
  %bi = kix.parameter "bi" f32[72] uniform(-0.1, 0.1)
  %bh = kix.parameter "bh" f32[72] uniform(-0.1, 0.1)
  %encoded, %summary = kix.rnn gru(%x, %h, none, %wi, %wh, %bi, %bh)
  %y, %hn = kix.rnn gru(%encoded, %summary, none, %wi, %wh, %bi, %bh)
  kix.output %y
}

kix.problem @activation_between version 1 {
  %x = kix.input f32[4, 3, 24] uniform(-1, 1)
  %h = kix.input f32[1, 3, 24] uniform(-1, 1)
  %wi = kix.parameter "wi" f32[72, 24] uniform(-0.2, 0.2)
  %wh = kix.parameter "wh" f32[72, 24] uniform(-0.2, 0.2)
  %bi = kix.parameter "bi" f32[72] uniform(-0.1, 0.1)
  %bh = kix.parameter "bh" f32[72] uniform(-0.1, 0.1)
  %low, %lown = kix.rnn gru(%x, %h, none, %wi, %wh, %bi, %bh)
  %active = kix.elementwise relu(%low)
  %y, %hn = kix.rnn gru(%active, %h, none, %wi, %wh, %bi, %bh)
  kix.output %y
}

kix.problem @two_modules version 1 {
  %x = kix.input f32[4, 3, 24] uniform(-1, 1)
  %h = kix.input f32[1, 3, 24] uniform(-1, 1)
  %wi = kix.parameter "wi" f32[72, 24] uniform(-0.2, 0.2)
  %wh = kix.parameter "wh" f32[72, 24] uniform(-0.2, 0.2)
  %bi = kix.parameter "bi" f32[72] uniform(-0.1, 0.1)
  %bh = kix.parameter "bh" f32[72] uniform(-0.1, 0.1)
  %low, %lown = kix.rnn gru(%x, %h, none, %wi, %wh, %bi, %bh)
  %y, %hn = kix.rnn gru(%low, %h, none, %wi, %wh, %bi, %bh)
  kix.output %y
}
