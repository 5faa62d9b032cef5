Global:
  model_name: paddle_classifier
Hpi:
  backend_configs:
    paddle_infer:
      trt_dynamic_shapes: &shapes
        image:
        - [1, 3, 32, 32]
        - [4, 3, 64, 64]
        - [8, 3, 128, 128]
    tensorrt:
      dynamic_shapes: *shapes
