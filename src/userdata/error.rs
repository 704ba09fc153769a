//! The reasons why a machine's user data cannot be rendered. No message holds a secret.

use super::template::EngineError;

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(
        "no join token was created for the machine; `join.perMachineToken` needs access to the \
         Kubernetes API"
    )]
    NoToken,

    #[error("the cluster's CA was not found; check the ConfigMap kube-root-ca.crt in kube-public")]
    NoCaForAgent,

    #[error("the cluster's CA was not found; set `join.caCertHash`")]
    NoCaForKubeadm,

    #[error(
        "the providerID {0:?} cannot be passed to a kubelet; set `providerID` to a form that \
         gives only letters, digits and `-_.:/`"
    )]
    UnusableProviderId(String),

    #[error(
        "`resources` has no whole number of pages for {resource}; write a multiple of the page \
         size, such as `hugepages-2Mi: 512Mi`"
    )]
    FractionalHugePages { resource: String },

    #[error("{0}")]
    Template(EngineError),

    /// The template fails only with the real secrets, so the engine's details cannot be shown.
    #[error("{summary}; check how the template uses `secrets`")]
    TemplateWithSecrets { summary: String },

    #[error("the template cannot be previewed with its secrets hidden: {0}")]
    TemplatePreview(EngineError),
}
