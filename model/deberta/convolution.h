/* The convolution over tokens that runs beside the first layer of DeBERTa-v2's models:
 *
 *     output = norm(layer(input) + f(dropout(conv(input))))
 */
#pragma once

#include "model/linear.h"
#include "model/picking.h"

typedef struct {
    int32_t taps; /* 0 in a layer that has none */
    ActivationKind activation;
    Linear linear; /* on the unfolded input */
    Norm norm;
} Convolution;

Convolution convolution_build(Builder *builder);

/* What forward leaves for backward. */
typedef struct {
    const Convolution *convolution;
    Pick unfolded;
    LinearCall linear;
    Dropout dropout;
    void *dropped; /* the activation's input */
    NormInput sum; /* the caller puts layer(input) here, and the sum then replaces it */
} ConvolutionCall;

ConvolutionCall convolution_call(const Pass *pass, const Convolution *convolution, Dropout dropout);

void convolution_forward(const Pass *pass, const ConvolutionCall *call);

/* Turns `dhidden` from the output's gradient into that of layer(input). */
void convolution_backward(const Pass *pass, const ConvolutionCall *call);

/* Once the layer has left its input's gradient in `dhidden`, adds the convolution's. */
void convolution_add_input_gradient(const Pass *pass, const ConvolutionCall *call);
