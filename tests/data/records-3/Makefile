all:
	nvcc -arch=sm_80 -DLIVE=40 -c k.cu && ar rc libbig.a k.o
	nvcc -arch=sm_80 -DLIVE=4 -c k.cu
