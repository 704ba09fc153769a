//! davit's user data and image in real guests. `tests/boot/run` sets up what these tests need.

mod agents;
mod autoscaler;
mod guest;
mod image;
mod kubeadm;
mod network;
mod site;
mod trial;
