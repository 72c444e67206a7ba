add_library(floatscope_analyzers STATIC
  diagnose.cc
  evidence.cc
  graph.cc
  harms.cc
  island.cc
  kinds/bad_input.cc
  kinds/foreign_kernel.cc
  kinds/invalid_operation.cc
  kinds/low_headroom.cc
  kinds/overflow.cc
  kinds/unseen_origin.cc
  layers.cc
  masks.cc
  places.cc
  ranges.cc
  root_causes.cc
  run.cc
  trails.cc
  words.cc)
target_link_libraries(floatscope_analyzers PUBLIC floatscope_proto)
