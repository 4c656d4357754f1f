{
  description = "Plait: C++ libraries that train neural networks";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    let
      inherit (nixpkgs) lib;

      forEachSystem =
        outputsFor:
        lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (
          system: outputsFor nixpkgs.legacyPackages.${system} system
        );

      version = builtins.head (
        builtins.match ".*project\\([^)]*VERSION ([0-9.]+).*" (builtins.readFile ./CMakeLists.txt)
      );

      plait =
        pkgs:
        { tests }:
        pkgs.stdenv.mkDerivation {
          pname = "plait";
          inherit version;
          src = self;

          nativeBuildInputs = with pkgs; [ cmake ninja ];
          buildInputs = with pkgs; [ cli11 dlpack ];
          # The libraries are static, so their users link these too.
          propagatedBuildInputs = with pkgs; [ fmt libhwy nlohmann_json onednn zlib ];
          checkInputs = with pkgs; [ doctest rapidcheck ];

          doCheck = tests;
          # Relative folders, unlike nixpkgs' own, keep the installed package relocatable.
          cmakeFlags = [
            (lib.cmakeBool "PLAIT_TESTS" tests)
            "-DCMAKE_INSTALL_BINDIR=bin"
            "-DCMAKE_INSTALL_INCLUDEDIR=include"
            "-DCMAKE_INSTALL_LIBDIR=lib"
          ];

          meta = {
            description = "C++ libraries that train neural networks";
            mainProgram = "plait";
            platforms = lib.platforms.linux;
          };
        };

      # What ./dev would take from Debian and PyPI.
      shell =
        pkgs:
        { mkShell ? pkgs.mkShell, python ? pkgs.python3, packages ? [ ], shellHook ? "" }:
        mkShell {
          inputsFrom = [ (plait pkgs { tests = true; }) ];
          # Python comes first, or the one that mypy brings would hide it.
          packages =
            [ python pkgs.llvmPackages_22.clang-tools ]
            ++ (with pkgs; [ actionlint ccache git mypy openblas ruff shellcheck ])
            ++ packages;
          # Fortification warns in unoptimized code, such as the tests.
          hardeningDisable = [ "fortify" ];
          inherit shellHook;
        };

      # The driver's libraries must be those of the running kernel, so they come from the host. Only
      # they are linked into a folder: the rest of the host's would replace Nix's C library.
      exposeHostDriver = ''
        driver=/run/opengl-driver/lib
        if [ ! -e "$driver/libcuda.so.1" ]; then
          driver=''${XDG_CACHE_HOME:-$HOME/.cache}/plait/driver-$(uname -n)
          mkdir -p "$driver"
          find "$driver" -type l -delete
          for folder in /usr/lib/wsl/lib "/usr/lib/$(uname -m)-linux-gnu" /usr/lib64 /usr/lib; do
            if [ -e "$folder/libcuda.so.1" ]; then
              find "$folder/" -maxdepth 1 \( -name 'libcuda.so*' -o -name 'libcudadebugger.so*' \
                -o -name 'libnvidia-*.so*' -o -name 'libdxcore.so' \) -exec ln -sft "$driver" {} +
              break
            fi
          done
        fi
        [ -e "$driver/libcuda.so.1" ] || echo "No NVIDIA driver: CUDA code will build but not run." >&2
        export LD_LIBRARY_PATH=$driver''${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        unset driver folder
      '';

      cudaShell =
        system:
        let
          pkgs = import nixpkgs {
            inherit system;
            config.allowUnfree = true;
          };
          cuda = pkgs.cudaPackages;
        in
        shell pkgs {
          # This has a host compiler that nvcc accepts.
          mkShell = pkgs.mkShell.override { stdenv = cuda.backendStdenv; };
          packages = with cuda; [ cudatoolkit cudnn nccl ];
          shellHook = exposeHostDriver;
        };
    in
    {
      packages = forEachSystem (pkgs: _: { default = plait pkgs { tests = false; }; });

      checks = forEachSystem (pkgs: _: { tests = plait pkgs { tests = true; }; });

      devShells = forEachSystem (
        pkgs: system: {
          default = shell pkgs { };
          peers = shell pkgs {
            python = pkgs.python3.withPackages (p: with p; [ numpy pytest safetensors torch ]);
          };
          cuda = cudaShell system;
        }
      );
    };
}
