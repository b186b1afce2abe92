kix.problem @rows version 1 axes(rows = 37, columns = 200) {
  %x = kix.input f32[rows, columns] uniform(0, 1)
  %y = kix.softmax(%x, axis = 1)
  kix.output %y
}
