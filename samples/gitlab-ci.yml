# Copy this to .gitlab-ci.yml beside a convtool.toml, and set the CI variable CONVTOOL_SOURCE to
# what pip should install: a wheel, or git+URL.
engines:
  image: python:3.12
  variables:
    XDG_CACHE_HOME: $CI_PROJECT_DIR/.cache # GitLab caches only what lies inside the checkout
    CONVTOOL_CACHE_SIZE: 2GiB
  cache:
    key: convtool
    paths: [.cache/convtool]
    when: always
  script:
    - pip install --no-cache-dir "$CONVTOOL_SOURCE"
    - convtool doctor
    - convtool build -j 2 --report report.json --junit junit.xml
  artifacts:
    when: always
    paths: ["**/*.engine", "**/*.engine.json", report.json]
    reports:
      junit: junit.xml
