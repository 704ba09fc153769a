//! davit's user data and image in real guests. `tests/boot/run` sets up what these tests need.

mod autoscaler;
mod guest;
mod image;
mod k3s_and_rke2;
mod kubeadm;
mod network;
mod site;
mod trial;
