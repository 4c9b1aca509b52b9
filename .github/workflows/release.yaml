name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make venv
      - name: Check the tag against the project's version
        run: |
          version="$(.venv/bin/python -c 'import importlib.metadata as m; print(m.version("timoni-controller"))')"
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but pyproject.toml says $version"
            exit 1
          fi
          {
            echo "VERSION=$version"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Log in
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Publish the image
        id: image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          sbom: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - name: Build the wheel, the manifests and the chart
        env:
          DIGEST: ${{ steps.image.outputs.digest }}
        run: |
          .venv/bin/python -m build --wheel
          .venv/bin/timoni-controller install --export --image "$IMAGE:$VERSION@$DIGEST" >dist/install.yaml
          .venv/bin/timoni-controller install --export --crds-only >dist/crds.yaml
          sed -i "s|^  repository: .*|  repository: $IMAGE|" charts/timoni-controller/values.yaml
          "$(.venv/bin/python -m hack.tools helm)" package charts/timoni-controller --destination dist
      - name: Publish the chart and the release
        run: |
          "$(.venv/bin/python -m hack.tools helm)" push "dist/timoni-controller-$VERSION.tgz" "$CHARTS"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
