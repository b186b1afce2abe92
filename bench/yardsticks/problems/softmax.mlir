kix.problem @softmax version 1 axes(rows = 4096, columns = 8192) {
  %x = kix.input f32[rows, columns]
  %y = kix.softmax(%x, axis = 1)
  kix.output %y
}
