// The lowerings of the operators that are more than one op under another name.
#pragma once

#include "frontend/lower/lowering.h"

namespace shapevm::onnx {

// lower_containers.cc
void LowerConcatFromSequence(Lowering& node);
void LowerOptional(Lowering& node);
void LowerOptionalGetElement(Lowering& node);
void LowerSequenceConstruct(Lowering& node);
void LowerSequenceEmpty(Lowering& node);
void LowerSequenceInsert(Lowering& node);

// lower_control.cc
void LowerIf(Lowering& node);
void LowerLoop(Lowering& node);
void LowerScan(Lowering& node);
void LowerSequenceMap(Lowering& node);

// lower_detection.cc
void LowerGridSample(Lowering& node);
void LowerNonMaxSuppression(Lowering& node);
void LowerRoiAlign(Lowering& node);

// lower_math.cc
void LowerArgExtreme(Lowering& node);
void LowerBitShift(Lowering& node);
void LowerCast(Lowering& node);
void LowerCastLike(Lowering& node);
void LowerClip(Lowering& node);
void LowerGatedUnit(Lowering& node);
void LowerMod(Lowering& node);
void LowerRange(Lowering& node);
void LowerReduction(Lowering& node);
void LowerTopK(Lowering& node);

// lower_movement.cc
void LowerBlockShuffle(Lowering& node);
void LowerCenterCropPad(Lowering& node);
void LowerCompress(Lowering& node);
void LowerConstant(Lowering& node);
void LowerConstantOfShape(Lowering& node);
void LowerEyeLike(Lowering& node);
void LowerPad(Lowering& node);
void LowerScatter(Lowering& node);
void LowerSlice(Lowering& node);
void LowerSplit(Lowering& node);
void LowerTranspose(Lowering& node);
void LowerWithAxes(Lowering& node);

// lower_network.cc
void LowerAttention(Lowering& node);
void LowerBatchNormalization(Lowering& node);
void LowerCrossEntropy(Lowering& node);
void LowerLayerNormalization(Lowering& node);
void LowerLog(Lowering& node);
void LowerMeanVarianceNormalization(Lowering& node);
void LowerSoftmax(Lowering& node);
void LowerStashed(Lowering& node);

// lower_ngrams.cc
void LowerTfIdfVectorizer(Lowering& node);

// lower_random.cc
void LowerBernoulli(Lowering& node);
void LowerDropout(Lowering& node);
void LowerMultinomial(Lowering& node);
void LowerRandomNormal(Lowering& node);
void LowerRandomUniform(Lowering& node);

// lower_recurrent.cc
void LowerCausalConv(Lowering& node);
void LowerLinearAttention(Lowering& node);
void LowerRecurrent(Lowering& node);

// lower_signal.cc
void LowerBlackmanWindow(Lowering& node);
void LowerDft(Lowering& node);
void LowerHammingWindow(Lowering& node);
void LowerWithOutputType(Lowering& node);

// lower_window.cc
void ForwardWindow(Lowering& node);  // The attributes that convolutions and pools share.
void LowerConv(Lowering& node);
void LowerMaxPool(Lowering& node);
void LowerMaxRoiPool(Lowering& node);
void LowerPool(Lowering& node);
void LowerResize(Lowering& node);
void LowerUpsample(Lowering& node);

}  // namespace shapevm::onnx
