using UnityBridge.Samples;
using UnityEngine;

/// <summary>The package's Arm sample.</summary>
sealed class Arm : Game
{
    public override bool HasPackage => true;

    public override void Build(Vector3 place) => new GameObject("Arm").AddComponent<ArmAgent>().transform.position = place;
}
